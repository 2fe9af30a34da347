//! Visits and their statuses, which point at their origin by its serial id.

use replay_model::{ByteString, OriginVisit, OriginVisitStatus};

use super::{Absent, Failure, Rows, Table, Writer};
use crate::postgresql::sql;
use crate::{Reason, Refusal};

const NO_TYPE: &str = "the status has no `type`, and its visit is not stored yet; replay the visits first";

pub(super) async fn add_visits(writer: &mut Writer<'_>, visits: &[&OriginVisit]) -> Result<(), Failure> {
    let urls: Vec<_> = visits.iter().map(|visit| &visit.origin).collect();
    let origins = origin_ids(writer, &urls).await?;
    let mut rows = Rows::default();
    for (OriginVisit { visit, date, visit_type, .. }, origin) in visits.iter().zip(origins) {
        rows.push(Table::Visit, &[&origin, visit, date, visit_type]);
    }
    writer.store(&rows).await
}

pub(super) async fn add_statuses(
    writer: &mut Writer<'_>,
    statuses: &[&OriginVisitStatus],
) -> Result<Vec<Refusal>, Failure> {
    let urls: Vec<_> = statuses.iter().map(|status| &status.origin).collect();
    let origins = origin_ids(writer, &urls).await?;

    let mut visits = Rows::default();
    let mut visit_if_untyped = |(status, origin): (&&OriginVisitStatus, &i64)| {
        status.visit_type.is_none().then(|| visits.push(Table::Visit, &[origin, &status.visit]))
    };
    let places: Vec<_> = statuses.iter().zip(&origins).map(&mut visit_if_untyped).collect();
    let stored_types: Vec<Option<String>> = match visits.len() {
        0 => Vec::new(),
        _ => writer.ask(sql::visit_types(&visits.to_vec())).await?.column(0)?,
    };

    let (mut rows, mut refusals) = (Rows::default(), Vec::new());
    for (index, OriginVisitStatus { visit, date, status, snapshot, visit_type, .. }) in statuses.iter().enumerate() {
        match visit_type.as_deref().or_else(|| stored_types.get(places[index]?)?.as_deref()) {
            Some(visit_type) => {
                rows.push(Table::VisitStatus, &[&origins[index], visit, date, &visit_type, &status.name(), snapshot]);
            }
            None => refusals.push(Refusal::new(index, Reason::Unacceptable, NO_TYPE)),
        }
    }
    writer.store(&rows).await?;
    Ok(refusals)
}

/// Adds the origins that are not stored.
async fn origin_ids(writer: &mut Writer<'_>, urls: &[&ByteString]) -> Result<Vec<i64>, Failure> {
    let mut rows = Rows::default();
    let places: Vec<_> = urls.iter().map(|url| rows.push(Table::Origin, &[url])).collect();
    let ids = writer.ids(&rows).await?;
    Ok(places.into_iter().map(|place| ids[place]).collect())
}

/// The id of each origin that is stored.
pub(super) async fn stored_origins(
    writer: &mut Writer<'_>,
    urls: &[Option<&ByteString>],
) -> Result<Vec<Option<i64>>, Failure> {
    let mut rows = Rows::default();
    let places: Vec<_> = urls.iter().map(|url| url.map(|url| rows.push(Table::Origin, &[url]))).collect();
    let ids = writer.look_up(&rows.to_vec(), Absent::Zero).await?;
    Ok(places.into_iter().map(|place| Some(ids[place?]).filter(|id| *id > 0)).collect())
}
