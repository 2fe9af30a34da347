//! Renames the subjects in requests and answers. A schema's text is never touched. Pure.

use anyhow::anyhow;
use axum::http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::errors::{self, ProxyError};
use super::routes::{Page, Route};
use crate::schemas::Subjects;

/// The fields that name a subject. In a config, `alias` makes one subject stand for another.
const NAMING: [&str; 2] = ["subject", "alias"];

pub(super) fn request(subjects: Subjects<'_>, body: &[u8]) -> Result<Vec<u8>, ProxyError> {
    let mut json = serde_json::from_slice::<Value>(body).ok().filter(Value::is_object).ok_or(ProxyError::Malformed)?;
    rename(&mut json, &|name| subjects.on_source(name).ok_or_else(|| ProxyError::NotSelected(name.to_owned())))?;
    Ok(json.to_string().into_bytes())
}

pub(super) fn document(subjects: Subjects<'_>, body: &[u8]) -> Result<Value, ProxyError> {
    let mut json = parse(body)?;
    rename(&mut json, &|name| subjects.on_target(name).ok_or_else(|| ProxyError::HiddenReference(name.to_owned())))?;
    Ok(json)
}

pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, ProxyError> {
    serde_json::from_slice(body).map_err(unexpected)
}

pub(super) fn list(subjects: Subjects<'_>, items: Vec<Value>, page: &Page) -> Vec<Value> {
    // Clients send `:*:` for "in any context".
    let prefix = page.prefix.trim_start_matches(":*:");
    let selected = items.into_iter().filter_map(|mut item| {
        let name = if item.is_string() { &mut item } else { item.get_mut("subject")? };
        *name = subjects.on_target(name.as_str()?).filter(|name| name.starts_with(prefix))?.into();
        Some(item)
    });
    selected.skip(page.offset).take(page.limit.unwrap_or(usize::MAX)).collect()
}

/// The answer to the caller, which keeps only the code, and the source's own message.
pub(super) fn error(route: &Route, status: StatusCode, body: &[u8]) -> (Value, String) {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let code = json.get("error_code").and_then(Value::as_u64).unwrap_or(status.as_u16().into());
    let message = errors::refusal(status, code, route.subject.as_ref().map(|(_, callers)| callers.as_str()));
    let original = json.get("message").and_then(Value::as_str).unwrap_or_default();
    (json!({"error_code": code, "message": message}), original.to_owned())
}

fn rename(json: &mut Value, new_name: &dyn Fn(&str) -> Result<String, ProxyError>) -> Result<(), ProxyError> {
    for key in NAMING {
        match json.get_mut(key) {
            None | Some(Value::Null) => {}
            Some(Value::String(name)) => *name = new_name(name)?,
            // A registry would read the number 7 as the subject "7".
            Some(_) => return Err(ProxyError::Malformed),
        }
    }
    match json.get_mut("references") {
        None | Some(Value::Null) => Ok(()),
        Some(Value::Array(all)) if all.iter().all(Value::is_object) => {
            all.iter_mut().try_for_each(|reference| rename(reference, new_name))
        }
        Some(_) => Err(ProxyError::Malformed),
    }
}

fn unexpected(error: serde_json::Error) -> ProxyError {
    ProxyError::Source(anyhow!("the answer is not a schema registry's ({error}); check the source's `registry`"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schemas::subjects::tests::link;

    #[test]
    fn subjects_and_references_are_renamed_but_not_the_text() {
        let link = link("proxied");
        let named = |name| json!({"subject": name, "schema": "old-t-key", "references": [{"subject": name}]});
        let (ours, theirs) = (named("new-t-key"), named("old-t-key"));
        assert_eq!(request(Subjects(&link), ours.to_string().as_bytes()).unwrap(), theirs.to_string().as_bytes());
        assert_eq!(document(Subjects(&link), theirs.to_string().as_bytes()).unwrap(), ours);
    }

    #[test]
    fn no_body_reaches_or_shows_another_subject() {
        let link = link("proxied");
        for (body, status) in [
            (r#"{"references": [{"subject": "secret"}]}"#, 403),
            (r#"{"references": [{"subject": "shared", "subject": "secret"}]}"#, 403),
            (r#"{"alias": "secret"}"#, 403),
            (r#"{"references": [{"subject": 7}]}"#, 400),
            (r#"{"references": {"subject": "secret"}}"#, 400),
        ] {
            assert_eq!(request(Subjects(&link), body.as_bytes()).unwrap_err().codes().0.as_u16(), status, "{body}");
            assert!(!document(Subjects(&link), body.as_bytes()).unwrap_err().to_string().contains("secret"));
        }
    }

    #[test]
    fn lists_are_filtered_before_they_are_paged() {
        let link = link("proxied");
        let body = br#"["secret", "old-t-key", {"subject": "secret"}, {"subject": "old-t-value"}, "shared"]"#;
        for (prefix, offset, limit, expected) in [
            (":*:", 0, None, json!(["new-t-key", {"subject": "new-t-value"}, "shared"])),
            ("new-", 1, None, json!([{"subject": "new-t-value"}])),
            ("", 0, Some(1), json!(["new-t-key"])),
        ] {
            let page = Page { prefix: prefix.into(), offset, limit };
            assert_eq!(Value::from(list(Subjects(&link), parse(body).unwrap(), &page)), expected);
        }
    }
}
