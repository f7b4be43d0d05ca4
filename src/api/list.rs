//! Lists Nodes in pages. A list is handed over only when it is complete.

use std::time::Duration;

use bytes::BytesMut;
use http::{HeaderValue, Request, header};
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;

use super::client::Api;
use super::error::Error;
use super::objects::{Built, collection};
use super::wire;

/// Four times what Kubernetes supports.
const NODE_LIMIT: usize = 20_000;
const FIRST_PAGE: u32 = 64;
const PAGE_BYTES: usize = 1 << 20;
const PAGE_DEADLINE: Duration = Duration::from_secs(30);

pub type Convert<T> = fn(&wire::Node) -> T;

pub fn selector(only: Option<&str>) -> Option<String> {
    only.map(|name| format!("metadata.name={name}"))
}

pub fn in_protobuf(request: Built) -> Result<Request<Vec<u8>>, Error> {
    let mut request = request.map_err(Error::garbled)?;
    request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static(wire::MEDIA_TYPE));
    Ok(request)
}

/// All Nodes, or the one named, and the resource version of the list.
pub async fn list<T>(api: &Api, only: Option<&str>, convert: Convert<T>) -> Result<(Vec<T>, String), Error> {
    let mut params = ListParams { field_selector: selector(only), limit: Some(FIRST_PAGE), ..ListParams::default() };
    let mut nodes = Vec::new();
    let mut buffer = BytesMut::new();
    loop {
        let request = in_protobuf(collection::<Node>(None).list(&params))?;
        api.exchange(request, PAGE_DEADLINE, &mut buffer).await?;
        let size = buffer.len();
        let page: wire::NodeList = wire::unwrap(buffer.split().freeze())?;
        nodes.extend(page.items.iter().map(convert));
        if nodes.len() > NODE_LIMIT {
            return Err(Error::garbled(format!("it lists more than the limit of {NODE_LIMIT} Nodes")));
        }
        if page.metadata.next_page.is_empty() {
            return Ok((nodes, page.metadata.resource_version));
        }
        // Memory then depends neither on the number of Nodes nor on their size.
        params.limit = Some((PAGE_BYTES * page.items.len() / size).clamp(8, 1000) as u32);
        params.continue_token = Some(page.metadata.next_page);
    }
}
