//! Lists Nodes or records in pages. A list is handed over only when it is complete.

use bytes::BytesMut;
use http::{HeaderValue, Request, header};
use kube::api::ListParams;

use super::position::Change;
use super::selection::{NODE_LIMIT, Selection};
use super::stream::change_of;
use crate::api::client::{Api, Built, Limits, REPLY_DEADLINE};
use crate::api::error::Error;
use crate::api::wire::{self, Object};

const PAGE_BYTES: usize = 1 << 20;
const PAGE_LIMIT: usize = 256 << 20;
const UNPAGED_LIMIT: usize = 4 << 20;
const SMALLEST_PAGE: usize = 8;
/// A server may send fewer Nodes than it was asked for, but not without end.
const SHORT_PAGE_LIMIT: usize = 16;

pub fn in_protobuf(request: Built) -> Result<Request<Vec<u8>>, Error> {
    let mut request = request.map_err(Error::garbled)?;
    request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static(wire::MEDIA_TYPE));
    Ok(request)
}

pub fn check_count(selection: Selection<'_>, count: usize) -> Result<(), Error> {
    if count > selection.limit() {
        return Err(Error::garbled(format!("it lists more than the limit of {NODE_LIMIT} Nodes")));
    }
    Ok(())
}

/// One page, and its size in bytes. `known` is how many objects the earlier pages had.
async fn page(
    api: &Api,
    selection: Selection<'_>,
    params: &ListParams,
    known: usize,
    buffer: &mut BytesMut,
) -> Result<(wire::List, usize), Error> {
    let request = in_protobuf(selection.collection().list(params))?;
    let bytes = if params.limit.is_some() { PAGE_LIMIT } else { UNPAGED_LIMIT };
    api.exchange(request, Limits { deadline: REPLY_DEADLINE, bytes }, buffer).await?;
    let size = buffer.len();
    let page: wire::List = wire::unwrap(buffer.split().freeze())?;
    check_count(selection, known + page.items.len())?;
    Ok((page, size))
}

/// How many objects the selection's collection has, if the server says, and its resource version. It reads only one.
pub async fn count(api: &Api, selection: Selection<'_>) -> Result<(Option<usize>, String), Error> {
    let (first, _) = page(api, selection, &ListParams::default().limit(1), 0, &mut BytesMut::new()).await?;
    let remaining = if first.metadata.next_page.is_empty() { Some(0) } else { first.metadata.remaining };
    let count = remaining.and_then(|count| usize::try_from(count).ok()?.checked_add(first.items.len()));
    Ok((count, first.metadata.resource_version))
}

/// Reads only one Node. `None` if the server does not give the number of the rest.
pub async fn count_nodes(api: &Api) -> Result<Option<usize>, Error> {
    Ok(count(api, Selection::Nodes).await?.0)
}

/// The last change to one object in the selection's collection.
pub async fn last_change<O: Object>(api: &Api, selection: Selection<'_>, name: &str) -> Result<Option<Change>, Error> {
    let only = Selection::Node(name).first_page();
    Ok(list_with(api, selection, only, |object: &O| change_of(object)).await?.0.pop())
}

/// Also returns the resource version of the list.
pub async fn list<O: Object, T>(
    api: &Api,
    selection: Selection<'_>,
    mut convert: impl FnMut(&O) -> T,
) -> Result<(Vec<T>, String), Error> {
    if selection.is_listed_from_cache() {
        let whole = ListParams { limit: None, ..selection.first_page() }.match_any();
        match list_with(api, selection, whole, &mut convert).await {
            // The reply is over the limit for an unpaged list, so it is read again in pages.
            Err(Error::Garbled(_)) => {}
            outcome => return outcome,
        }
    }
    list_with(api, selection, selection.first_page(), convert).await
}

async fn list_with<O: Object, T>(
    api: &Api,
    selection: Selection<'_>,
    mut params: ListParams,
    mut convert: impl FnMut(&O) -> T,
) -> Result<(Vec<T>, String), Error> {
    let mut nodes = Vec::new();
    let mut short_pages = 0;
    let mut buffer = BytesMut::new();
    loop {
        let (page, size) = page(api, selection, &params, nodes.len(), &mut buffer).await?;
        let count = page.items.len();
        for item in page.items {
            nodes.push(convert(&O::read(item)?));
        }
        if page.metadata.next_page.is_empty() {
            return Ok((nodes, page.metadata.resource_version));
        }
        short_pages += usize::from(count < SMALLEST_PAGE);
        if short_pages > SHORT_PAGE_LIMIT {
            return Err(Error::garbled(format!(
                "the list goes on past the limit of {SHORT_PAGE_LIMIT} nearly empty pages"
            )));
        }
        // Pages of about `PAGE_BYTES` bound memory, whatever the number and size of the Nodes.
        params.limit = Some((PAGE_BYTES * count / size).clamp(SMALLEST_PAGE, 1000) as u32);
        params.continue_token = Some(page.metadata.next_page);
    }
}
