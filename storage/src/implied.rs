//! The objects that others cannot be stored without.

use replay_model::{Object, Origin};

/// The origin of a visit or status, or the authority and fetcher of extrinsic metadata. The error says why the
/// object can never be stored.
pub fn implied_by(object: &Object) -> Result<Vec<Object>, String> {
    let origin = |url| Ok(vec![Origin::from_url(url).map_err(|error| error.to_string())?.into()]);
    match object {
        Object::OriginVisit(visit) => {
            visit.required_number()?;
            origin(visit.origin.clone())
        }
        Object::OriginVisitStatus(status) => origin(status.origin.clone()),
        Object::RawExtrinsicMetadata(it) => Ok(vec![it.authority.clone().into(), it.fetcher.clone().into()]),
        _ => Ok(Vec::new()),
    }
}
