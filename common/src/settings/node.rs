//! A YAML document as a plain tree.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fmt;

use serde::de::{
    self, DeserializeSeed, Deserializer, EnumAccess, IgnoredAny, MapAccess, SeqAccess, VariantAccess, Visitor,
};

const MERGE_KEY: &str = "<<";

/// Counted with aliases expanded, as a few lines of them can stand for billions of values.
const MOST_VALUES: usize = 20_000;
const MOST_TEXT: usize = 1 << 20;
/// The parser takes quadratic time in their nesting, before it refuses anything as too deep.
const MOST_BRACKETS: usize = 2000;

/// A YAML value with its aliases and merges resolved. Of two equal keys the last wins, as in Python.
///
/// Scalars are kept as written: the key that reads one decides whether it is a number, a boolean or a name.
#[derive(Clone, PartialEq, Eq)]
pub enum Node {
    /// `null`, `~` or nothing.
    Null,
    /// A text, a number or a boolean.
    Scalar(String),
    /// A sequence.
    List(Vec<Node>),
    /// Keys and values, in the order written.
    Map(Vec<(String, Node)>),
    /// `!name …`. Other tools' sections may use tags; in ours it is most likely an unquoted password.
    Tagged,
}

impl Node {
    /// Reads one YAML document.
    pub fn parse(yaml: &str) -> Result<Self, serde_yaml::Error> {
        if yaml.matches(['[', '{']).count() > MOST_BRACKETS {
            return Err(de::Error::custom(format!("more than {MOST_BRACKETS} opening brackets and braces")));
        }
        let reading = Reading::default();
        let read = || {
            reading.size.set((0, 0));
            let document = serde_yaml::Deserializer::from_str(yaml.trim_start_matches('\u{feff}'));
            NodeVisitor(&reading).deserialize(document)
        };
        // The parser turns the password `12e3` into 12000 unless it is asked for text, which only a scalar can give.
        // So the first pass finds such scalars, and the second asks for their text.
        read()?;
        read()
    }

    /// The value under `key`, if this is a map that has it.
    pub fn get(&self, key: &str) -> Option<&Node> {
        match self {
            Self::Map(entries) => entries.iter().find(|(name, _)| name == key).map(|(_, value)| value),
            _ => None,
        }
    }
}

/// Shows the shape alone, as a scalar may be a secret.
impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Scalar(_) | Self::Tagged => f.write_str("…"),
            Self::List(items) => f.debug_list().entries(items).finish(),
            Self::Map(entries) => f.debug_map().entries(entries.iter().map(|(key, value)| (key, value))).finish(),
        }
    }
}

#[derive(Default)]
struct Reading {
    /// How many values, and how many bytes of text, have been read.
    size: Cell<(usize, usize)>,
    /// The ranks, among the values, of those that the parser took for numbers or booleans.
    converted: RefCell<HashSet<usize>>,
}

#[derive(Clone, Copy)]
struct NodeVisitor<'a>(&'a Reading);

impl NodeVisitor<'_> {
    fn rank(self) -> usize {
        self.0.size.get().0
    }

    fn count<E: de::Error>(self, values: usize, text: usize) -> Result<(), E> {
        let (values, text) = (self.rank() + values, self.0.size.get().1 + text);
        self.0.size.set((values, text));
        if values > MOST_VALUES || text > MOST_TEXT {
            return Err(E::custom(format!("more than {MOST_VALUES} values or 1 MiB of text, with aliases expanded")));
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for NodeVisitor<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        self.count(1, 0)?;
        let was_converted = self.0.converted.borrow().contains(&self.rank());
        if was_converted { deserializer.deserialize_str(self) } else { deserializer.deserialize_any(self) }
    }
}

macro_rules! visit_converted {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, _: $type) -> Result<Node, E> {
            self.0.converted.borrow_mut().insert(self.rank());
            Ok(Node::Scalar(String::new()))
        }
    )*};
}

impl<'de> Visitor<'de> for NodeVisitor<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    visit_converted!(visit_bool: bool, visit_f64: f64);
    visit_converted!(visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128);

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Node, E> {
        self.count(0, text.len()).map(|()| Node::Scalar(text.to_owned()))
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Node::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let mut entries: Vec<(String, Node)> = Vec::new();
        let mut merged = Vec::new();
        while let Some(key) = access.next_key::<String>()? {
            self.count(0, key.len())?;
            let value = access.next_value_seed(self)?;
            match (key.as_str(), value) {
                (MERGE_KEY, Node::List(maps)) => merged.extend(maps),
                (MERGE_KEY, map) => merged.push(map),
                (_, value) => match entries.iter_mut().find(|(name, _)| *name == key) {
                    Some((_, earlier)) => *earlier = value,
                    None => entries.push((key, value)),
                },
            }
        }
        for map in merged {
            let Node::Map(defaults) = map else {
                return Err(de::Error::custom("`<<` takes a map or a list of maps"));
            };
            for (key, value) in defaults {
                if !entries.iter().any(|(name, _)| *name == key) {
                    entries.push((key, value));
                }
            }
        }
        Ok(Node::Map(entries))
    }

    fn visit_enum<A: EnumAccess<'de>>(self, access: A) -> Result<Node, A::Error> {
        access.variant::<IgnoredAny>()?.1.newtype_variant_seed(self).map(|_| Node::Tagged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merges_chain_and_own_keys_win() {
        let yaml = "\u{feff}a: &a {x: 1, y: 1}\r\nb: &b {<<: *a, y: 2}\r\nc: {z: 0, <<: [*b, {x: 9}], z: 3}\r\n";
        assert!(Node::parse(yaml).unwrap().get("c") == Some(&Node::parse("{z: 3, y: 2, x: 1}").unwrap()));
    }

    #[test]
    fn what_looks_like_a_number_stays_as_written() {
        for text in ["1234e56", "1.10", "0o17", "0x1F", "+12", "True", "1234567890123456789012345678901234567890123"] {
            let scalar = Node::Scalar(text.to_owned());
            assert!(Node::parse(text).unwrap() == scalar, "{text}");
            let tree = Node::parse(&format!("a: &a {text}\nb: [null, *a, !tagged {text}]")).unwrap();
            assert!(tree.get("b") == Some(&Node::List(vec![Node::Null, scalar, Node::Tagged])), "{text}");
        }
    }

    #[test]
    fn aliases_cannot_blow_a_small_file_up() {
        let repeated = |value: String| format!("a: &a {value}\nb: [{}]", "*a,".repeat(200));
        for yaml in [repeated(format!("[{}]", "1,".repeat(200))), repeated("x".repeat(10_000))] {
            assert!(Node::parse(&yaml).unwrap_err().to_string().contains("aliases expanded"));
        }
        assert!(Node::parse("a: &a [*a]").is_err());
    }
}
