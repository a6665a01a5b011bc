//! Standard input and output, as blocking streams whichever way the client has set them up.
//!
//! A launcher in Node hands over its own pipes, which are non-blocking. That flag is shared with
//! the launcher, so it is left alone and waited out.

use std::io::{self, Read, Write};

/// It also ends once nobody reads the output.
pub struct Input;
pub struct Output;

#[cfg(unix)]
mod unix {
    use rustix::event::{PollFd, PollFlags, poll};
    use rustix::io::{Errno, retry_on_intr};

    use super::*;

    impl Read for Input {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let (stdin, stdout) = (io::stdin(), io::stdout());
            loop {
                let mut ends =
                    [PollFd::new(&stdin, PollFlags::IN), PollFd::new(&stdout, PollFlags::empty())];
                retry_on_intr(|| poll(&mut ends, None))?;
                if ends[1].revents().intersects(PollFlags::ERR | PollFlags::HUP) {
                    return Ok(0);
                }
                match rustix::io::read(&stdin, &mut *buffer) {
                    Err(Errno::AGAIN) => {}
                    outcome => return Ok(outcome?),
                }
            }
        }
    }

    impl Write for Output {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            let stdout = io::stdout();
            loop {
                match rustix::io::write(&stdout, bytes) {
                    Err(Errno::AGAIN) => poll(&mut [PollFd::new(&stdout, PollFlags::OUT)], None)?,
                    outcome => return Ok(outcome?),
                };
            }
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
}

#[cfg(not(unix))]
impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        io::stdin().read(buffer)
    }
}

#[cfg(not(unix))]
impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::stdout().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}
