//! The sections `objstorage` and `objstorage_dst`. They are internal.

#![expect(missing_docs, reason = "hidden from the documentation")]

use std::fmt;

use replay_common::settings::{ConfigError, Section, Setting};

use super::ObjStorageFactory;
use crate::class::read_class;

#[derive(Clone, Copy)]
pub(crate) enum Class {
    Multiplexer,
    ReadOnly,
    Own(fn(&mut Section) -> Result<Box<dyn ObjStorageFactory>, ConfigError>),
    /// With the Cargo feature that would bring it.
    LeftOut(&'static str),
}

/// A section as a flat list, in the order of reading. That is all that `multiplexer` and `read-only` come to.
#[derive(Default)]
pub struct ObjStorages {
    pub members: Vec<Member>,
    /// The name of the outermost multiplexer, for metrics.
    pub multiplexer: Option<String>,
}

pub struct Member {
    pub cls: &'static str,
    /// For metrics.
    pub name: String,
    pub factory: Box<dyn ObjStorageFactory>,
    pub is_read_only: bool,
    pub allows_deleting: bool,
}

impl ObjStorages {
    pub(crate) fn read(section: Setting, classes: &[(&'static str, Class)]) -> Result<Self, ConfigError> {
        let mut all = Self::default();
        all.add(section, classes, false, None).and(Ok(all))
    }

    fn add(
        &mut self,
        section: Setting,
        classes: &[(&'static str, Class)],
        is_read_only: bool,
        outer_name: Option<String>,
    ) -> Result<(), ConfigError> {
        let mut keys: Section = section.read()?;
        let given = read_class(&mut keys)?;
        let named = Vec::from_iter(classes.iter().map(|&(cls, class)| (cls, (cls, class))));
        let (cls, class) = given.one_of(&named).map_err(|error| {
            given.error(format!(
                "{}. To use any other, run swh.objstorage's RPC server on it, and name that with `cls: remote`",
                error.problem
            ))
        })?;
        let (name, allows_deleting) = (outer_name.or(keys.optional("name")?), keys.or_default("allow_delete")?);
        // The rights are always checked at start.
        keys.ignore(&["check_config"]);
        keys.only_warn_of_unknown_keys();
        match class {
            Class::Multiplexer => {
                self.multiplexer.get_or_insert(name.unwrap_or_else(|| cls.to_owned()));
                // A member that fails is passed over until it answers again.
                keys.ignore(&["read_exception_cooldown", "transient_read_exceptions"]);
                let (is_read_only, members) = (
                    is_read_only | keys.or_default::<bool>("readonly")?,
                    keys.required::<Vec<Setting>>("objstorages")?,
                );
                if members.is_empty() {
                    return Err(keys.error("objstorages", "name at least one"));
                }
                members.into_iter().try_for_each(|member| self.add(member, classes, is_read_only, None))?;
            }
            Class::ReadOnly => self.add(keys.required("storage")?, classes, true, name)?,
            Class::Own(read) => {
                let factory = read(&mut keys)?;
                let is_read_only = is_read_only || factory.is_read_only();
                let allows_deleting = !is_read_only && (allows_deleting || factory.server_allows_deleting());
                let name = name.unwrap_or_else(|| cls.to_owned());
                self.members.push(Member { cls, name, factory, is_read_only, allows_deleting });
            }
            Class::LeftOut(feature) => {
                return Err(given.error(format!("this program was built without it; turn on the feature `{feature}`")));
            }
        }
        keys.finish()
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_wrapped = self.is_read_only && !self.factory.is_read_only();
        write!(f, "{}: {}{}", self.cls, self.factory.describe(), if is_wrapped { ", read-only" } else { "" })
    }
}

impl fmt::Display for ObjStorages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.members.iter().map(ToString::to_string)).join("; "))
    }
}
