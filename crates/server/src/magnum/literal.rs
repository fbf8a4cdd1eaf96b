//! Magnum's client sends a dictionary or a list in a patch as the text that Python prints for it.

use serde_json::Value;

/// Reads dictionaries, lists and strings. A label or taint has no quote or backslash to escape.
pub(super) fn unwrapped(value: Value) -> Value {
    let Value::String(text) = &value else { return value };
    let parsed =
        serde_json::from_str(text).or_else(|_| serde_json::from_str(&text.replace('\'', "\"")));
    parsed.unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_is_read_as_python_wrote_it_and_the_rest_is_kept() {
        assert_eq!(
            unwrapped(json!("[{'key': 'a', 'value': ''}]")),
            json!([{"key": "a", "value": ""}])
        );
        assert_eq!(unwrapped(json!("4")), json!(4));
        for kept in [json!({"a": "b"}), json!("{'a': os.system('x')}")] {
            assert_eq!(unwrapped(kept.clone()), kept);
        }
    }
}
