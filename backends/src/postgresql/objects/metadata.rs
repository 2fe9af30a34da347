use replay_model::{MetadataAuthority, MetadataFetcher, RawExtrinsicMetadata};

use super::{Failure, RowWriter, Rows, Table};

pub(super) async fn rows(writer: &mut RowWriter<'_>, objects: &[&RawExtrinsicMetadata]) -> Result<Rows, Failure> {
    let mut sources = Rows::default();
    let places: Vec<_> = objects
        .iter()
        .map(|object| [push_authority(&mut sources, &object.authority), push_fetcher(&mut sources, &object.fetcher)])
        .collect();
    let ids = writer.ids(&sources).await?;
    let mut rows = Rows::default();
    for (object, places) in objects.iter().zip(places) {
        let RawExtrinsicMetadata { id, target, discovery_date, format, metadata, .. } = object;
        let RawExtrinsicMetadata { origin, visit, snapshot, release, revision, path, directory, .. } = object;
        let (kind, [authority, fetcher]) = (target.kind.name(), places.map(|place| ids[place]));
        #[rustfmt::skip]
        rows.push(Table::Metadata, &[
            id, &kind, target, &authority, &fetcher, discovery_date, format, metadata,
            origin, visit, snapshot, release, revision, path, directory,
        ]);
    }
    Ok(rows)
}

pub(super) fn push_authority(rows: &mut Rows, authority: &MetadataAuthority) -> usize {
    rows.push(Table::Authority, &[&authority.authority_type.name(), &authority.url])
}

pub(super) fn push_fetcher(rows: &mut Rows, fetcher: &MetadataFetcher) -> usize {
    rows.push(Table::Fetcher, &[&fetcher.name, &fetcher.version])
}
