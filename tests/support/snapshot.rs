//! Reading and checking the JSON that tools return.

use serde_json::Value;

/// Accessors that panic, showing the value, where it has another type.
pub trait Json {
    fn text(&self) -> &str;
    fn number(&self) -> u64;
    fn items(&self) -> &[Value];
    /// One field of each item of an array.
    fn column(&self, field: &str) -> Vec<Value> {
        self.items().iter().map(|item| item[field].clone()).collect()
    }
}

impl Json for Value {
    #[track_caller]
    fn text(&self) -> &str {
        let Some(text) = self.as_str() else { panic!("not a string: {self}") };
        text
    }

    #[track_caller]
    fn number(&self) -> u64 {
        let Some(number) = self.as_u64() else { panic!("not a whole number: {self}") };
        number
    }

    #[track_caller]
    fn items(&self) -> &[Value] {
        let Some(items) = self.as_array() else { panic!("not an array: {self}") };
        items
    }
}

/// The first object, with the fields of the second added or put in place of its own.
pub fn merged(mut base: Value, more: Value) -> Value {
    let (Value::Object(fields), Value::Object(more)) = (&mut base, more) else {
        panic!("only objects can be merged");
    };
    fields.extend(more);
    base
}

#[track_caller]
pub fn is_terminal(run: &Value) -> bool {
    ["completed", "failed", "cancelled", "timed_out", "closed"].contains(&run["status"].text())
}

#[track_caller]
pub fn assert_ended(run: &Value, status: &str) {
    assert_eq!(run["status"], status, "in {run}");
}

#[track_caller]
pub fn assert_completed(run: &Value, result: &str) {
    assert_ended(run, "completed");
    assert_eq!(run["result"], result, "in {run}");
}

/// Compares the fields that `expected` names, at any depth. A `null` there means absent.
#[track_caller]
pub fn assert_holds(actual: &Value, expected: Value) {
    if let Some(difference) = difference(actual, &expected) {
        panic!("{difference} in {actual}");
    }
}

fn difference(actual: &Value, expected: &Value) -> Option<String> {
    match (actual, expected) {
        (Value::Object(_), Value::Object(fields)) => fields.iter().find_map(|(name, field)| {
            Some(format!(".{name}{}", difference(&actual[name], field)?))
        }),
        (Value::Array(items), Value::Array(wanted)) if items.len() == wanted.len() => (0..items
            .len())
            .find_map(|at| Some(format!("[{at}]{}", difference(&items[at], &wanted[at])?))),
        _ => (actual != expected).then(|| format!(" is {actual}, not {expected},")),
    }
}
