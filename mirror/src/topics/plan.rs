//! Looks at both clusters and decides on each topic of the source. It changes nothing.

use std::collections::BTreeMap;

use replay_common::Error;
use replay_kafka::Partition;

use super::decision::{self, TopicPair, Verdict, View};
use super::settings::{self, SettingDifference};
use crate::Link;
use crate::claims::{self, Claims};
use crate::cluster::{Side, Sides};

pub(crate) struct TopicPlan {
    pub source: View,
    pub target: View,
    /// By the source's name.
    pub verdicts: BTreeMap<String, Verdict>,
}

impl TopicPlan {
    pub(crate) fn take(link: &Link, sides: &Sides, may_rename: bool) -> Result<Self, Error> {
        let selected = |name: &str| link.topics.on_target(name).is_ok();
        let source = view(&sides.source, selected)?;
        let target = view(&sides.target, |name| link.topics.on_source(name).is_some())?;
        let mut plan = Self { source, target, verdicts: BTreeMap::new() };
        plan.decide(link, may_rename);

        let unclaimed = plan.pairs().filter(|it| it.claim.is_none() && it.copy_exists());
        let unclaimed: Vec<String> = unclaimed.map(|it| it.target.clone()).collect();
        let finished: Vec<String> = plan.finished().map(|it| it.source.clone()).collect();
        if !unclaimed.is_empty() || !finished.is_empty() {
            look_for_records(&sides.target, &mut plan.target, unclaimed)?;
            look_for_records(&sides.source, &mut plan.source, finished)?;
            plan.decide(link, may_rename);
        }
        Ok(plan)
    }

    fn decide(&mut self, link: &Link, may_rename: bool) {
        let decide =
            |name: &String| (name.clone(), decision::decide(link, name, &self.source, &self.target, may_rename));
        self.verdicts = self.source.topics.keys().map(decide).collect();
    }

    pub(crate) fn pairs(&self) -> impl Iterator<Item = &TopicPair> {
        self.verdicts.values().filter_map(|it| if let Verdict::Copy(pair) = it { Some(&**pair) } else { None })
    }

    pub(crate) fn finished(&self) -> impl Iterator<Item = &TopicPair> {
        self.verdicts.values().filter_map(|it| if let Verdict::Finished(pair) = it { Some(&**pair) } else { None })
    }

    /// Of the source's topics that are selected and cannot be copied.
    pub(crate) fn blocked_partitions(&self) -> Vec<Partition> {
        let blocked = self.verdicts.iter().filter(|(_, it)| matches!(it, Verdict::Blocked(_)));
        blocked.flat_map(|(topic, _)| partitions(&self.source, topic)).collect()
    }

    pub(crate) fn differences(&self) -> Vec<SettingDifference> {
        let of = |it: &TopicPair| Some(settings::differences(&it.source, it.original.as_ref()?, it.copy.as_ref()?));
        self.pairs().filter_map(of).flatten().collect()
    }
}

/// Only the `wanted` topics are described.
fn view(side: &Side, wanted: impl Fn(&str) -> bool) -> Result<View, Error> {
    let topics: BTreeMap<_, _> = side.cluster.topics()?.into_iter().map(|(name, all)| (name, all.len())).collect();
    // A claim is written before its topic is made, so it is read after the listing: no copy is ever seen without it.
    let claims = if topics.contains_key(claims::TOPIC) { side.claims()? } else { Claims::default() };
    let names: Vec<&str> = topics.keys().map(String::as_str).filter(|name| wanted(name)).collect();
    let (mut details, mut settings) = Default::default();
    if !names.is_empty() {
        (details, settings) = (side.cluster.details(&names)?, side.admin()?.describe(&names)?);
    }
    Ok(View { id: side.id()?.to_owned(), topics, claims, details, settings, ..View::default() })
}

fn partitions(view: &View, topic: &str) -> Vec<Partition> {
    let count = view.topics.get(topic).copied().unwrap_or(0) as i32;
    (0..count).map(|index| Partition { topic: topic.to_owned(), index }).collect()
}

fn look_for_records(side: &Side, view: &mut View, topics: Vec<String>) -> Result<(), Error> {
    if topics.is_empty() {
        return Ok(());
    }
    for topic in topics {
        let extents = side.available_extents(&partitions(view, &topic))?;
        if !extents.unavailable.is_empty() {
            view.silent.insert(topic, extents.unavailable.to_string());
        } else if extents.found.values().any(|extent| !extent.is_empty()) {
            view.filled.insert(topic, extents.found.into_values().map(|extent| extent.end).collect());
        }
    }
    // The records may be those of another worker, which has claimed the topic since we looked.
    view.claims = side.claims_if_any()?;
    Ok(())
}
