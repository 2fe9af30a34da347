//! The little XML that the clouds speak: elements without attributes, which hold only text.

const ENTITIES: [(&str, &str); 5] = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&apos;", "'"), ("&amp;", "&")];

/// That of the first element with this name.
pub(super) fn text(document: &str, element: &str) -> Option<String> {
    let (_, rest) = document.split_once(&format!("<{element}>"))?;
    let (escaped, _) = rest.split_once(&format!("</{element}>"))?;
    Some(ENTITIES.iter().fold(escaped.trim().to_owned(), |text, (entity, plain)| text.replace(entity, plain)))
}

pub(super) fn element(name: &str, text: &str) -> String {
    format!("<{name}>{}</{name}>", text.replace('&', "&amp;").replace('<', "&lt;"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_read_back() {
        assert_eq!(text(&format!("<A>{}</A>", element("B", "x<&lt;\"")), "B").unwrap(), "x<&lt;\"");
        for document in ["", "<B>cut", "</B><B>", "<Big>x</Big>"] {
            assert_eq!(text(document, "B"), None, "{document}");
        }
    }
}
