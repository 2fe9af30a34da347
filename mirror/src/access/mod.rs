//! Takes the access rules of a link's topics and groups along. It only ever adds rules.

mod rules;

use std::collections::BTreeSet;

use replay_common::{Error, ErrorKind};
use replay_kafka::{Acl, ResourceKind};

use crate::cluster::{Side, Sides};
use crate::copies::PartitionPair;

/// The rules that the target should have, under its names.
#[derive(Default)]
pub struct AccessPlan {
    pub present: BTreeSet<Acl>,
    pub missing: BTreeSet<Acl>,
    /// Missing too, until the link is finished.
    pub held_back: BTreeSet<Acl>,
}

impl AccessPlan {
    /// `groups` are the source's names and the target's, of groups that the link has just read. With the source's
    /// `earlier` rules, from before that, a topic or group whose rules have changed since is left for the next plan.
    pub(crate) fn take(
        sides: &Sides,
        pairs: &[PartitionPair],
        groups: &[(String, String)],
        earlier: Option<&BTreeSet<Acl>>,
    ) -> Result<Self, Error> {
        // A merged topic holds the records of others too.
        let topics: BTreeSet<_> = pairs
            .iter()
            .filter(|it| !it.is_merged)
            .map(|it| (ResourceKind::Topic, &it.source.topic, &it.target.topic))
            .collect();
        // A rule that shuts the link out of a topic or group would shut it out of the copy for good. That the link may
        // read it shows that there is no such rule, but only if the rules are the same before and after.
        let details = sides.source.cluster.details(&Vec::from_iter(topics.iter().map(|(_, name, _)| name.as_str())))?;
        let (source, target) = (acls(&sides.source)?, acls(&sides.target)?);
        let earlier = earlier.unwrap_or(&source);
        let names = topics
            .into_iter()
            .filter(|(_, name, _)| details.get(*name).is_some_and(|it| it.may_read))
            .chain(groups.iter().map(|(name, renamed)| (ResourceKind::Group, name, renamed)));
        let mut plan = Self::default();
        for acl in names.flat_map(|(kind, name, renamed)| rules::unchanged(earlier, &source, kind, name, renamed)) {
            if target.contains(&acl) {
                plan.present.insert(acl);
                continue;
            }
            let early = rules::while_copying(&acl);
            plan.held_back.extend((!early.contains(&acl)).then_some(acl));
            for acl in early {
                if target.contains(&acl) { &mut plan.present } else { &mut plan.missing }.insert(acl);
            }
        }
        Ok(plan)
    }
}

/// Those that deny go first, so that nobody has for a moment what is denied them.
pub(crate) fn add(sides: &Sides, acls: &BTreeSet<Acl>) -> Result<(), Error> {
    let (allowing, denying): (Vec<&Acl>, Vec<&Acl>) = acls.iter().partition(|acl| acl.allows);
    let added = [denying, allowing].iter().try_for_each(|acls| sides.target.cluster.add_acls(acls));
    added.map_err(|error| explained(error, "Grant Alter on the target cluster, or set `acls: false`."))
}

pub(crate) fn acls(side: &Side) -> Result<BTreeSet<Acl>, Error> {
    let read = || {
        let acls = side.cluster.acls()?;
        if acls.is_empty() && side.admin()?.lacks_authorizer()? {
            return Err(side.located(Error::setup("they have no authorizer", "")));
        }
        Ok(acls)
    };
    read().map_err(|error| {
        explained(error, "Both clusters need an authorizer, and this user Describe on each. Else set `acls: false`.")
    })
}

fn explained(error: Error, remedy: &str) -> Error {
    let error = error.context("the access rules are not copied");
    if error.kind() == ErrorKind::Setup { error.with_remedy(remedy) } else { error }
}
