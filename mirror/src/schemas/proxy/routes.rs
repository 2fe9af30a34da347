//! Decides whether a request is passed on, and as what. The source sees only what is rebuilt here. Pure.

use axum::http::Method;
use percent_encoding::percent_decode_str;

use super::errors::ProxyError;
use crate::schemas::Subjects;
use crate::{Link, Schemas};

/// The parameters that name no subject and no context.
const PARAMETERS: [&str; 8] =
    ["deleted", "deletedOnly", "defaultToGlobal", "force", "format", "normalize", "permanent", "verbose"];

/// Where an answer holds the names of subjects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    /// Nowhere, such as a schema's bare text.
    Opaque,
    /// In the fields of one object.
    Document,
    /// In a list, of names or of objects. What is not selected is left out.
    List,
}

#[derive(Debug)]
pub(super) struct Route {
    pub path: Vec<String>,
    pub query: Vec<(String, String)>,
    pub shape: Shape,
    /// The subject in the path: its name on the source, and the caller's name for it.
    pub subject: Option<(String, String)>,
    /// The answer unless the source lists that subject. Only a name that `is_ambiguous` has to be listed.
    pub if_unlisted: Option<ProxyError>,
    /// The id in the path. It is served only if a selected subject has it.
    pub id: Option<String>,
    pub page: Page,
}

/// The part of a `Shape::List` that was asked for. The source would count and compare other names than the caller's.
#[derive(Debug, Default)]
pub(super) struct Page {
    pub prefix: String,
    pub offset: usize,
    pub limit: Option<usize>,
}

pub(super) fn route(link: &Link, method: &Method, path: &str, query: &str) -> Result<Route, ProxyError> {
    let path = path.strip_prefix('/').unwrap_or(path);
    let decoded = path.strip_suffix('/').unwrap_or(path).split('/').map(|it| percent_decode_str(it).decode_utf8());
    let mut path: Vec<String> =
        decoded.map(|it| it.map(String::from)).collect::<Result<_, _>>().map_err(|_| ProxyError::NoRoute)?;
    let segments: Vec<&str> = path.iter().map(String::as_str).collect();

    let writes = !matches!(
        (method.as_str(), segments.as_slice()),
        ("GET" | "HEAD", _) | ("POST", ["subjects", _] | ["compatibility", ..])
    );
    if writes && link.schemas == Schemas::ReadOnly {
        return Err(ProxyError::ReadOnly);
    }
    let (shape, subject_at) = classify(method.as_str(), &segments)?;
    let id = if let ["schemas", "ids", id, ..] = segments.as_slice() { Some((*id).to_owned()) } else { None };

    let (mut subject, mut if_unlisted) = (None, None);
    if let Some(name) = subject_at.and_then(|place| path.get_mut(place)) {
        let error = if writes { ProxyError::NotSelected } else { ProxyError::NoSubject };
        let original = Subjects(link).on_source(name).ok_or_else(|| error(name.clone()))?;
        if is_ambiguous(&original) {
            if_unlisted = Some(if writes { ProxyError::Ambiguous } else { ProxyError::NoSubject }(name.clone()));
        }
        subject = Some((original.clone(), std::mem::replace(name, original)));
    }
    let (query, page) = parameters(query, shape);
    Ok(Route { path, query, shape, subject, if_unlisted, id, page })
}

/// Whether a gateway that decodes slashes and tidies the path could make another subject's route of this name.
fn is_ambiguous(subject: &str) -> bool {
    // Java servers drop what follows a semicolon in a segment.
    let pieces = subject.split(['/', '\\']).filter_map(|piece| piece.split(';').next());
    let pieces: Vec<&str> = pieces.filter(|piece| !piece.is_empty()).collect();
    let leaves = pieces.iter().any(|piece| matches!(*piece, "." | ".."));
    let goes_on = pieces.iter().skip(1).any(|piece| *piece == "versions");
    subject.contains(['/', '\\']) && (pieces.len() < 2 || leaves || goes_on)
}

/// The shape of a route's answer, and which segment is a subject.
fn classify(method: &str, segments: &[&str]) -> Result<(Shape, Option<usize>), ProxyError> {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_version = |text: &str| is_number(text) || matches!(text, "latest" | "-1");
    Ok(match (method, segments) {
        ("GET", ["subjects"]) => (Shape::List, None),
        ("GET", ["schemas", "types"]) => (Shape::Opaque, None),
        ("GET", ["config" | "mode"]) => (Shape::Document, None),
        ("PUT" | "DELETE", ["config" | "mode"]) => return Err(ProxyError::Global),

        ("GET", ["schemas", "ids", id]) if is_number(id) => (Shape::Document, None),
        ("GET", ["schemas", "ids", id, "schema"]) if is_number(id) => (Shape::Opaque, None),
        ("GET", ["schemas", "ids", id, "subjects" | "versions"]) if is_number(id) => (Shape::List, None),

        ("POST" | "DELETE", ["subjects", _])
        | ("GET" | "POST", ["subjects", _, "versions"])
        | ("GET" | "PUT" | "DELETE", ["config" | "mode", _]) => (Shape::Document, Some(1)),
        ("GET" | "DELETE", ["subjects", _, "versions", it]) if is_version(it) => (Shape::Document, Some(1)),
        ("GET", ["subjects", _, "versions", it, "schema" | "referencedby"]) if is_version(it) => {
            (Shape::Opaque, Some(1))
        }

        ("POST", ["compatibility", "subjects", _, "versions"]) => (Shape::Document, Some(2)),
        ("POST", ["compatibility", "subjects", _, "versions", it]) if is_version(it) => (Shape::Document, Some(2)),
        _ => return Err(ProxyError::NoRoute),
    })
}

fn parameters(query: &str, shape: Shape) -> (Vec<(String, String)>, Page) {
    let (mut passed, mut page) = (Vec::new(), Page::default());
    for (key, value) in url::form_urlencoded::parse(query.as_bytes()).into_owned() {
        match (key.as_str(), shape) {
            ("subjectPrefix", Shape::List) => page.prefix = value,
            ("offset", Shape::List) => page.offset = value.parse().unwrap_or(0),
            ("limit", Shape::List) => page.limit = value.parse().ok(),
            ("offset" | "limit", _) => passed.push((key, value)),
            // It would write referenced schemas into the text, selected or not.
            ("format", _) if value.eq_ignore_ascii_case("resolved") => {}
            (name, _) if PARAMETERS.contains(&name) => passed.push((key, value)),
            _ => {}
        }
    }
    (passed, page)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schemas::subjects::tests::link;

    /// What the source is asked, or the status of the refusal. The source lists no ambiguous name.
    fn outcome(mode: &str, request: &str) -> String {
        let (method, target) = request.split_once(' ').unwrap();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        match route(&link(mode), &method.parse().unwrap(), path, query) {
            Ok(Route { path, query, if_unlisted: None, .. }) => {
                let query = query.into_iter().map(|(key, value)| format!("{key}={value}"));
                path.into_iter().chain(query).collect::<Vec<_>>().join(" ")
            }
            Ok(Route { if_unlisted: Some(error), .. }) | Err(error) => error.codes().0.as_str().to_owned(),
        }
    }

    #[test]
    fn names_that_a_gateway_could_misread_are_known() {
        for name in ["a/../b", "a\\..", "a/..;x/b", "a/versions", "/a/versions/1", "/secret", "secret/", "/"] {
            assert!(is_ambiguous(name), "{name}");
        }
        for name in ["a", "versions", "/shared/place.json", "https://example.org/a.json", "a//b", "versions/a"] {
            assert!(!is_ambiguous(name), "{name}");
        }
    }

    #[test]
    fn reads_are_the_same_in_both_modes() {
        for (request, expected) in [
            ("GET /subjects/?subjectPrefix=:*:&deleted=true&limit=1", "subjects deleted=true"),
            ("GET /schemas/ids/7?subject=secret-value&format=serialized", "schemas ids 7 format=serialized"),
            ("GET /schemas/ids/7/schema?format=RESOLVED", "schemas ids 7 schema"),
            ("GET /subjects/new-t%2Dvalue/versions/latest", "subjects old-t-value versions latest"),
            ("GET /subjects/shared%2Fa.proto/versions/1/schema", "subjects shared/a.proto versions 1 schema"),
            ("POST /subjects/new-t-key?normalize=true", "subjects old-t-key normalize=true"),
            ("POST /compatibility/subjects/new-t-key/versions", "compatibility subjects old-t-key versions"),
            ("GET /subjects/old-t-value/versions", "404"),
            ("GET /subjects/new-t-value/../secret-value/versions", "404"),
            ("GET /subjects/new-t-value%2F..%2Fsecret/versions", "404"),
            ("GET /subjects/new-t-value/versions/%2e%2e", "404"),
            ("POST /subjects/new-t-value%2Fversions", "404"),
            ("GET /subjects/%ff/versions", "404"),
            ("GET /schemas/ids/7;x", "404"),
            ("GET /schemas", "404"),
            ("GET //example.org/subjects", "404"),
            ("GET /../../registry/v2/admin/export", "404"),
        ] {
            assert_eq!([outcome("proxied", request), outcome("read-only", request)], [expected; 2], "{request}");
        }
    }

    #[test]
    fn only_proxied_writes_and_only_to_selected_subjects() {
        for (request, expected) in [
            ("POST /subjects/new-t-value/versions", "subjects old-t-value versions"),
            ("DELETE /subjects/new-t-value?permanent=true", "subjects old-t-value permanent=true"),
            ("PUT /config/new-t-value", "config old-t-value"),
            ("POST /subjects/secret-value/versions", "403"),
            ("PUT /config", "403"),
            ("PUT /mode/", "403"),
            ("POST /exporters", "404"),
        ] {
            assert_eq!([outcome("proxied", request), outcome("read-only", request)], [expected, "403"], "{request}");
        }
    }
}
