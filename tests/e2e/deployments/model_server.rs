//! Serves the scripted model on the port that its argument names, until it is killed.

use std::{env, thread};

use bridge_tests::model::Model;

fn main() {
    let port = env::args().nth(1).and_then(|word| word.parse().ok()).expect("a port is given");
    eprintln!("serving on {port}");
    let _model = Model::serve(port);
    loop {
        thread::park();
    }
}
