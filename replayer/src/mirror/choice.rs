//! `--link`: which of a config's links a command is about.

use clap::Args;

use super::{Link, MirrorConfig};
use crate::exit::Usage;

#[derive(Args, Clone, Default)]
pub(crate) struct LinkChoice {
    /// Only this link of the config
    #[arg(long = "link", value_name = "SOURCE:TARGET")]
    names: Vec<String>,
}

impl LinkChoice {
    pub(crate) fn is_made(&self) -> bool {
        !self.names.is_empty()
    }

    /// The links named, or all.
    pub(crate) fn among(&self, config: MirrorConfig) -> Result<Vec<Link>, Usage> {
        let mut links = config.links;
        if let Some(unknown) = self.names.iter().find(|name| !links.iter().any(|link| link.to_string() == **name)) {
            return Err(Usage(format!("--link {unknown}: the config has no such link; it has {}", listed(&links))));
        }
        links.retain(|link| self.names.is_empty() || self.names.contains(&link.to_string()));
        Ok(links)
    }

    /// The link named, or the only one.
    pub(crate) fn one_of(&self, config: MirrorConfig) -> Result<Link, Usage> {
        let [link] = <[Link; 1]>::try_from(self.among(config)?)
            .map_err(|links| Usage(format!("choose one of {} with --link", listed(&links))))?;
        Ok(link)
    }
}

fn listed(links: &[Link]) -> String {
    links.iter().map(Link::to_string).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mirror::config::tests::read;

    #[test]
    fn links_are_chosen_by_name() {
        let config = || read("", "{source: old, target: new}, {source: new, target: old}").unwrap();
        let choice = |names: &[&str]| LinkChoice { names: names.iter().map(|&name| name.to_owned()).collect() };
        assert_eq!(listed(&choice(&[]).among(config()).unwrap()), "old:new, new:old");
        assert_eq!(choice(&["new:old"]).one_of(config()).unwrap().to_string(), "new:old");
        assert!(choice(&[]).one_of(config()).is_err() && choice(&["old:far"]).among(config()).is_err());
    }
}
