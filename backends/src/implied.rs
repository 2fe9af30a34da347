//! The objects that others cannot be stored without.

use replay_model::{Object, Origin};

/// The origin of a visit or status, or the authority and fetcher of extrinsic metadata. The error says why the
/// object can never be stored.
pub(crate) fn implied_by(object: &Object) -> Result<Vec<Object>, String> {
    let origin = |url| Ok(vec![Origin::from_url(url).map_err(|error| error.to_string())?.into()]);
    match object {
        Object::OriginVisit(visit) if visit.number().is_none() => {
            Err("the visit has no number, so each replay would add it again".to_owned())
        }
        Object::OriginVisit(visit) => origin(visit.origin.clone()),
        Object::OriginVisitStatus(status) => origin(status.origin.clone()),
        Object::RawExtrinsicMetadata(it) => Ok(vec![it.authority.clone().into(), it.fetcher.clone().into()]),
        _ => Ok(Vec::new()),
    }
}

/// Why a status without a `type` is refused.
pub(crate) const NO_VISIT_TO_TAKE_TYPE_FROM: &str =
    "the status has no type, and its visit is not stored to take it from; replay the visits first";
