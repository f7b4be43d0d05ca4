//! EC2's replies, in XML. One that lacks a part is unreadable as a whole, and never counts as a shorter list. Pure.

use roxmltree::{Document, Node};

use crate::base::ip;
use crate::controller::cloud::{CloudError, Failure, Interface, Machine, MachineState, Route};

const MESSAGE_LIMIT: usize = 200;

pub struct Page<T> {
    pub items: Vec<T>,
    pub next_token: Option<String>,
}

fn child<'a, 'x>(parent: Node<'a, 'x>, name: &str) -> Option<Node<'a, 'x>> {
    parent.children().find(|node| node.has_tag_name(name))
}

/// `None` if it is empty too.
fn text<'a>(parent: Node<'a, '_>, name: &str) -> Option<&'a str> {
    child(parent, name)?.text().map(str::trim).filter(|text| !text.is_empty())
}

fn items<'a, 'x>(parent: Node<'a, 'x>, set: &str) -> Option<impl Iterator<Item = Node<'a, 'x>> + use<'a, 'x>> {
    Some(child(parent, set)?.children().filter(|node| node.has_tag_name("item")))
}

fn page<T>(reply: &str, set: &str, read: impl Fn(Node<'_, '_>) -> Option<Vec<T>>) -> Option<Page<T>> {
    let document = Document::parse(reply).ok()?;
    let root = document.root_element();
    let found: Vec<Vec<T>> = items(root, set)?.map(read).collect::<Option<_>>()?;
    Some(Page { items: found.into_iter().flatten().collect(), next_token: text(root, "nextToken").map(str::to_owned) })
}

pub fn instances(reply: &str) -> Option<Page<(String, Machine)>> {
    page(reply, "reservationSet", |reservation| items(reservation, "instancesSet")?.map(instance).collect())
}

fn instance(item: Node<'_, '_>) -> Option<(String, Machine)> {
    let state = match text(child(item, "instanceState")?, "name")? {
        "stopped" => MachineState::Stopped,
        "terminated" => MachineState::Terminated,
        _ => MachineState::Running,
    };
    let is_primary = |interface: &Node<'_, '_>| {
        let index = |name: &str| text(child(*interface, "attachment")?, name);
        index("deviceIndex") == Some("0") && index("networkCardIndex").is_none_or(|card| card == "0")
    };
    let primary = items(item, "networkInterfaceSet").into_iter().flatten().find(is_primary);
    let interface = primary.filter(|_| state != MachineState::Terminated).and_then(|interface| {
        let id = text(interface, "networkInterfaceId")?.to_owned();
        Some(Interface { id, checks_source: text(interface, "sourceDestCheck") != Some("false") })
    });
    Some((text(item, "instanceId")?.to_owned(), Machine { state, interface }))
}

pub fn route_tables(reply: &str) -> Option<Page<(String, Vec<Route>)>> {
    page(reply, "routeTableSet", |table| {
        let id = text(table, "routeTableId")?;
        Some(vec![(id.to_owned(), items(table, "routeSet")?.filter_map(|item| route(id, item)).collect())])
    })
}

/// `None` for a route to a prefix list.
fn route(table: &str, item: Node<'_, '_>) -> Option<Route> {
    let destination = text(item, "destinationCidrBlock").or(text(item, "destinationIpv6CidrBlock"))?;
    Some(Route {
        table: table.to_owned(),
        destination: ip::parse_net(destination)?,
        machine: text(item, "instanceId").map(str::to_owned),
        interface: text(item, "networkInterfaceId").map(str::to_owned),
        is_blackhole: text(item, "state") == Some("blackhole"),
    })
}

pub fn confirmation(action: &str, reply: &str) -> Result<(), CloudError> {
    let is_confirmed = Document::parse(reply).is_ok_and(|document| {
        let root = document.root_element();
        root.tag_name().name().starts_with(action) && text(root, "return") != Some("false")
    });
    if is_confirmed { Ok(()) } else { Err(CloudError::new(Failure::Unavailable, format!("{action} is not confirmed"))) }
}

/// For a reply whose status is not 200.
pub fn error(action: &str, status: u16, reply: &str) -> CloudError {
    let document = Document::parse(reply).ok();
    let field = |name: &str| -> String {
        let found = document.as_ref().and_then(|it| it.descendants().find(|node| node.has_tag_name(name))?.text());
        found.unwrap_or_default().trim().chars().take(MESSAGE_LIMIT).collect()
    };
    let code = field("Code");
    let (failure, remedy) = match (code.as_str(), status) {
        ("RequestLimitExceeded" | "Throttling", _) | (_, 429) => (Failure::Throttled, "this usually passes".to_owned()),
        ("RouteLimitExceeded", _) => (Failure::Quota, "raise the quota of routes in a table".to_owned()),
        ("RouteAlreadyExists" | "InvalidRoute.NotFound", _) => (Failure::Stale, "this usually passes".to_owned()),
        ("UnauthorizedOperation" | "AccessDenied", _) => (Failure::Refused, format!("allow ec2:{action} in IAM")),
        ("RequestExpired" | "ExpiredToken" | "SignatureDoesNotMatch" | "AuthFailure", _) | (_, 401 | 403) => {
            (Failure::Credentials, "check the credentials, the region and this host's clock".to_owned())
        }
        ("", _) | (_, 500..) => (Failure::Unavailable, "if this lasts, check --cloud-api-url".to_owned()),
        _ => (Failure::Refused, field("Message")),
    };
    let code = if code.is_empty() { "an error" } else { &code };
    CloudError::new(failure, format!("{action} got {code} (status {status}); {remedy}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMESPACE: &str = r#"xmlns="http://ec2.amazonaws.com/doc/2016-11-15/""#;

    #[test]
    fn a_machine_is_routed_by_its_primary_interface() {
        let interface = |id: &str, device: u8, card: u8| {
            format!(
                "<item><networkInterfaceId>{id}</networkInterfaceId><sourceDestCheck>false</sourceDestCheck><attachment>\
                 <deviceIndex>{device}</deviceIndex><networkCardIndex>{card}</networkCardIndex></attachment></item>"
            )
        };
        let interfaces = [interface("eni-b", 1, 0), interface("eni-c", 0, 1), interface("eni-a", 0, 0)].concat();
        let reply = format!(
            "<DescribeInstancesResponse {NAMESPACE}><reservationSet><item><instancesSet>
               <item><instanceId>i-1</instanceId><instanceState><name>stopping</name></instanceState>
                 <sourceDestCheck>true</sourceDestCheck><networkInterfaceSet>{interfaces}</networkInterfaceSet></item>
               <item><instanceId>i-2</instanceId><instanceState><name>terminated</name></instanceState></item>
             </instancesSet></item></reservationSet><nextToken>a+b</nextToken></DescribeInstancesResponse>"
        );
        let Page { items, next_token } = instances(&reply).unwrap();
        let interface = Some(Interface { id: "eni-a".into(), checks_source: false });
        assert_eq!(items[0], ("i-1".into(), Machine { state: MachineState::Running, interface }));
        assert_eq!(items[1], ("i-2".into(), Machine { state: MachineState::Terminated, interface: None }));
        assert_eq!(next_token.as_deref(), Some("a+b"));
        for damaged in ["", "<html/>", &reply[..reply.len() - 9], &reply.replace("instanceId", "other")] {
            assert!(instances(damaged).is_none(), "{damaged}");
        }
    }

    #[test]
    fn errors_are_sorted_by_what_to_do_and_a_rejection_is_not_quoted() {
        for (code, status, expected) in [
            ("RequestLimitExceeded", 503, Failure::Throttled),
            ("RouteLimitExceeded", 400, Failure::Quota),
            ("RouteAlreadyExists", 400, Failure::Stale),
            ("UnauthorizedOperation", 403, Failure::Refused),
            ("RequestExpired", 400, Failure::Credentials),
            ("InvalidClientTokenId", 403, Failure::Credentials),
            ("InternalError", 500, Failure::Unavailable),
            ("", 404, Failure::Unavailable),
        ] {
            let reply = format!(
                "<Response><Errors><Error><Code>{code}</Code><Message>quoted</Message></Error></Errors></Response>"
            );
            let error = error("CreateRoute", status, &reply);
            assert!(
                error.failure == expected && error.message.contains(code) && !error.message.contains("quoted"),
                "{error}"
            );
        }
    }
}
