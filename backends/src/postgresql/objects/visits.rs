//! Visits and their statuses, which point at their origin by its serial id.

use replay_model::{ByteString, OriginVisit, OriginVisitStatus};

use super::{Absent, Failure, RowWriter, Rows, Table};
use crate::postgresql::sql;

pub(super) async fn visit_rows(writer: &mut RowWriter<'_>, visits: &[&OriginVisit]) -> Result<Rows, Failure> {
    let urls: Vec<_> = visits.iter().map(|visit| &visit.origin).collect();
    let origins = origin_ids(writer, &urls).await?;
    let mut rows = Rows::default();
    for (OriginVisit { visit, date, visit_type, .. }, origin) in visits.iter().zip(origins) {
        rows.push(Table::Visit, &[&origin, visit, date, visit_type]);
    }
    Ok(rows)
}

pub(super) async fn status_rows(writer: &mut RowWriter<'_>, statuses: &[&OriginVisitStatus]) -> Result<Rows, Failure> {
    let urls: Vec<_> = statuses.iter().map(|status| &status.origin).collect();
    let origins = origin_ids(writer, &urls).await?;

    let mut rows = Rows::default();
    for (OriginVisitStatus { visit, date, status, snapshot, visit_type, .. }, origin) in statuses.iter().zip(origins) {
        rows.push(Table::VisitStatus, &[&origin, visit, date, visit_type, &status.name(), snapshot]);
    }
    Ok(rows)
}

/// The type of each status's visit, if that is stored.
pub(in crate::postgresql) async fn visit_types(
    writer: &mut RowWriter<'_>,
    statuses: &[&OriginVisitStatus],
) -> Result<Vec<Option<ByteString>>, Failure> {
    let urls: Vec<_> = statuses.iter().map(|status| Some(&status.origin)).collect();
    let origins = stored_origins(writer, &urls).await?;
    let mut visits = Rows::default();
    let places: Vec<_> =
        statuses.iter().zip(origins).map(|(it, origin)| visits.push(Table::Visit, &[&origin, &it.visit])).collect();
    let types: Vec<Option<String>> = writer.ask(sql::visit_types(&visits.to_vec())).await?.column(0)?;
    Ok(places.into_iter().map(|place| Some(types.get(place)?.as_deref()?.into())).collect())
}

/// Adds the origins that are not stored.
async fn origin_ids(writer: &mut RowWriter<'_>, urls: &[&ByteString]) -> Result<Vec<i64>, Failure> {
    let mut rows = Rows::default();
    let places: Vec<_> = urls.iter().map(|url| rows.push(Table::Origin, &[url])).collect();
    let ids = writer.ids(&rows).await?;
    Ok(places.into_iter().map(|place| ids[place]).collect())
}

/// The id of each origin that is stored.
pub(super) async fn stored_origins(
    writer: &mut RowWriter<'_>,
    urls: &[Option<&ByteString>],
) -> Result<Vec<Option<i64>>, Failure> {
    let mut rows = Rows::default();
    let places: Vec<_> = urls.iter().map(|url| url.map(|url| rows.push(Table::Origin, &[url]))).collect();
    let ids = writer.look_up(&rows.to_vec(), Absent::Zero).await?;
    Ok(places.into_iter().map(|place| Some(ids[place?]).filter(|id| *id > 0)).collect())
}
