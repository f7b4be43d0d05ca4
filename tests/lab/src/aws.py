"""moto on loopback, with its signature checks on, behind what it lacks of EC2: a quota, throttling, pages, stale reads,
expiry, and routes that name their instance or are blackholes. `aws.rs` drives it."""

import json
import logging
import os
import sys
from typing import Any, Callable, Iterable
from urllib.parse import parse_qsl
from xml.etree import ElementTree

os.environ["MOTO_EC2_LOAD_DEFAULT_AMIS"] = "false"

import xmltodict
from moto import settings
from moto.ec2.models import ec2_backends
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.test import Client
from werkzeug.wrappers import Request, Response

NAMESPACE = "http://ec2.amazonaws.com/doc/2016-11-15"
SETS = {"DescribeInstances": "reservationSet", "DescribeRouteTables": "routeTableSet"}

port, region = int(sys.argv[1]), sys.argv[2]
moto = Client(DomainDispatcherApplication(create_backend_app))
ec2 = ec2_backends["123456789012"][region]
state: dict[str, Any] = {"requests": []}
last_reads: dict[str, bytes] = {}
later_pages: dict[str, bytes] = {}


def forward(request: Request, is_checked: bool) -> Response:
    settings.INITIAL_NO_AUTH_ACTION_COUNT = 0 if is_checked else float("inf")
    return moto.post(request.url, data=request.get_data(), headers=list(request.headers))


def refusal(status: int, code: str, message: str = "scripted") -> Response:
    error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return Response(f"<Response><Errors>{error}</Errors></Response>", status)


def parse(reply: bytes) -> ElementTree.Element:
    root = ElementTree.fromstring(reply)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    root.set("xmlns", NAMESPACE)
    return root


def complete_routes(root: ElementTree.Element) -> None:
    instances = {instance.nics[0].id: instance for instance in ec2.all_instances() if instance.nics}
    for route in root.findall("routeTableSet/item/routeSet/item[networkInterfaceId]"):
        instance = instances.get(route.findtext("networkInterfaceId"))
        if instance is None or instance.state != "running":
            route.find("state").text = "blackhole"
        if instance is not None and instance.state != "terminated":
            ElementTree.SubElement(route, "instanceId").text = instance.id


def first_page(root: ElementTree.Element, name: str) -> bytes:
    """Each page has one item."""
    items, token = list(root.find(name)), None
    for item in reversed(items):
        page = ElementTree.Element(root.tag, root.attrib)
        ElementTree.SubElement(page, name).append(item)
        ElementTree.SubElement(page, "nextToken").text = token
        token = f"a+b/c&{len(later_pages)}=="
        later_pages[token] = ElementTree.tostring(page)
    return later_pages[token] if token else ElementTree.tostring(root)


def read(action: str, reply: bytes) -> bytes:
    if state.get("stale") and action in last_reads:
        return last_reads[action]
    root = parse(reply)
    complete_routes(root)
    if state.get("empty"):
        root.find(SETS[action]).clear()
    last_reads[action] = first_page(root, SETS[action]) if state.get("paged") else ElementTree.tostring(root)
    return last_reads[action]


def answer(request: Request, form: dict[str, str]) -> Response:
    action, token = form["Action"], request.headers.get("X-Amz-Security-Token")
    if token is not None and token == state.get("expired"):
        return refusal(400, "RequestExpired", f"the token {token} has expired")
    if state.get("fails"):
        return refusal(*state["fails"])
    if "NextToken" in form:
        return Response(later_pages[form["NextToken"]])
    if action == "CreateRoute":
        family = "destination_ipv6_cidr_block" if "DestinationIpv6CidrBlock" in form else "destination_cidr_block"
        routes = [getattr(route, family) for route in ec2.get_route_table(form["RouteTableId"]).routes]
        if form.get("DestinationCidrBlock", form.get("DestinationIpv6CidrBlock")) in routes:
            return refusal(400, "RouteAlreadyExists")
        if sum(1 for destination in routes if destination) >= (state.get("quota") or 500):
            return refusal(400, "RouteLimitExceeded")
    reply = forward(request, is_checked=True)
    is_read = action in SETS and reply.status_code == 200
    return Response(read(action, reply.data) if is_read else reply.data, reply.status_code)


def application(environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
    request = Request(environ)
    if request.path == "/lab":
        state.update(json.loads(request.get_data()))
        response = Response(json.dumps(state))
    elif "X-Lab" in request.headers:
        reply = forward(request, is_checked=False)
        [contents] = xmltodict.parse(reply.data, force_list=["item"]).values()
        response = Response(json.dumps(contents), reply.status_code)
    else:
        form = dict(parse_qsl(request.get_data(as_text=True)))
        response = answer(request, form)
        state["requests"].append([form["Action"], response.status_code])
    return response(environ, start_response)


logging.getLogger("werkzeug").setLevel(logging.WARNING)
server = make_server("127.0.0.1", port, application)
print("ready", flush=True)
server.serve_forever()
