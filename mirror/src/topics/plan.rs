//! Looks at both clusters and decides on each topic of the source. It changes nothing.

use std::collections::BTreeMap;

use replay_common::Error;
use replay_kafka::Partition;

use super::decision::{self, TopicPair, Verdict, View};
use crate::Link;
use crate::claims::{self, Claims};
use crate::cluster::{Side, Sides};

pub(crate) struct TopicPlan {
    pub(super) source: View,
    pub(super) target: View,
    /// By the source's name.
    pub verdicts: BTreeMap<String, Verdict>,
}

impl TopicPlan {
    pub(crate) fn take(link: &Link, sides: &Sides, may_rename: bool) -> Result<Self, Error> {
        let (source, mut target) = (view(&sides.source)?, view(&sides.target)?);
        let decide_all = |target: &View| -> BTreeMap<String, Verdict> {
            source
                .topics
                .keys()
                .map(|name| (name.clone(), decision::decide(link, name, &source, target, may_rename)))
                .collect()
        };
        let mut verdicts = decide_all(&target);
        let unclaimed: Vec<&TopicPair> = pairs(&verdicts).filter(|it| it.claim.is_none() && it.copy_exists()).collect();
        if !unclaimed.is_empty() {
            for pair in unclaimed {
                let partitions = (0..pair.target_partitions.unwrap_or(0) as i32)
                    .map(|index| Partition { topic: pair.target.clone(), index });
                let extents = sides.target.extents(&partitions.collect::<Vec<_>>())?;
                if extents.iter().any(|extent| !extent.is_empty()) {
                    target.filled.insert(pair.target.clone(), extents.into_iter().map(|extent| extent.end).collect());
                }
            }
            // The records may be those of another worker, which has claimed the topic since we looked.
            target.claims = view(&sides.target)?.claims;
            verdicts = decide_all(&target);
        }
        Ok(Self { source, target, verdicts })
    }

    pub(crate) fn pairs(&self) -> impl Iterator<Item = &TopicPair> {
        pairs(&self.verdicts)
    }
}

fn pairs(verdicts: &BTreeMap<String, Verdict>) -> impl Iterator<Item = &TopicPair> {
    verdicts.values().filter_map(|verdict| if let Verdict::Copy(pair) = verdict { Some(&**pair) } else { None })
}

/// A claim is written before its topic is made, so it is read after the listing: no copy is ever seen without it.
fn view(side: &Side) -> Result<View, Error> {
    let topics: BTreeMap<_, _> = side.cluster.topics()?.into_iter().map(|(name, all)| (name, all.len())).collect();
    let claims = if topics.contains_key(claims::TOPIC) { side.claims()? } else { Claims::default() };
    Ok(View { id: side.id()?.to_owned(), topics, claims, filled: BTreeMap::new() })
}
