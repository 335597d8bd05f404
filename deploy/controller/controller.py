"""An example controller: a tour of Sanitizer's API, on its Unix socket or over mutual TLS.

From the top of the repository:

    pip install -r deploy/controller/requirements.txt
    mkdir stubs
    python -m grpc_tools.protoc -I proto --python_out=stubs --grpc_python_out=stubs \\
        proto/sanitizer/v1/*.proto
    export PYTHONPATH=stubs
    python deploy/controller/controller.py unix:/run/sanitizer/sanitizer.sock
    python deploy/controller/controller.py HOST:PORT CA CERT KEY

It acts as the owner "controller", and leaves two rules that drop SMB and RDP.
"""

import argparse
import itertools
import uuid
from collections.abc import Iterator
from pathlib import Path

import grpc
from google.protobuf.duration_pb2 import Duration
from google.protobuf.field_mask_pb2 import FieldMask
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_status import rpc_status
from sanitizer.v1 import commit_pb2, policy_pb2
from sanitizer.v1 import policy_service_pb2 as api
from sanitizer.v1 import stats_service_pb2 as stats_api
from sanitizer.v1.policy_service_pb2_grpc import PolicyServiceStub
from sanitizer.v1.stats_service_pb2_grpc import StatsServiceStub

OWNER = "controller"
TCP = 6


def any_of(*numbers: int) -> policy_pb2.NumberList:
    return policy_pb2.NumberList(any_of=[policy_pb2.Number(exact=n) for n in numbers])


def block(name: str, *ports: int) -> policy_pb2.Rule:
    return policy_pb2.Rule(
        name=name,
        match=policy_pb2.Match(protocol=any_of(TCP), dst_port=any_of(*ports)),
        action=policy_pb2.ACTION_DROP,
    )


def once() -> commit_pb2.WriteOptions:
    """Options under which a request can be sent again after a lost answer."""
    return commit_pb2.WriteOptions(request_id=str(uuid.uuid4()))


def reason(error: grpc.RpcError) -> str:
    """The stable reason of a failed call; empty if the daemon did not answer."""
    status, info = rpc_status.from_call(error), ErrorInfo()
    for detail in status.details if status else []:
        detail.Unpack(info)
    return str(info.reason)


def edit_one_rule(policies: PolicyServiceStub) -> None:
    create = api.CreateRuleRequest(
        owner=OWNER, rule=block("telnet", 23), options=once()
    )
    created = policies.CreateRule(create).record
    print("created", created.rule.name)

    update = api.UpdateRuleRequest(
        owner=OWNER,
        rule=block("telnet", 23, 2323),
        update_mask=FieldMask(paths=["match.dst_port"]),
        etag=created.etag,
    )
    policies.UpdateRule(update)
    current = policies.GetRule(api.GetRuleRequest(owner=OWNER, name="telnet")).record
    print(
        "updated telnet to ports", [n.exact for n in current.rule.match.dst_port.any_of]
    )

    try:
        policies.UpdateRule(update)
    except grpc.RpcError as error:
        print("a stale update was refused:", reason(error))

    policies.DeleteRule(
        api.DeleteRuleRequest(owner=OWNER, name="telnet", etag=current.etag)
    )
    print("deleted telnet")


def add_in_one_commit(policies: PolicyServiceStub, *rules: policy_pb2.Rule) -> int:
    writes = [api.RuleWrite(create=api.RuleWrite.Create(rule=rule)) for rule in rules]
    batch = api.BatchWriteRulesRequest(owner=OWNER, writes=writes, options=once())
    commit = policies.BatchWriteRules(batch).result.commit
    print(f"a batch created {commit.rules_created} rules at revision {commit.revision}")
    return int(commit.revision)


def rule_names(policies: PolicyServiceStub) -> Iterator[str]:
    request = api.ListRulesRequest(owner=OWNER, page_size=1)
    while True:
        page = policies.ListRules(request)
        yield from (record.rule.name for record in page.records)
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


def tour(channel: grpc.Channel) -> None:
    policies = PolicyServiceStub(channel)
    policies.ApplyPolicy(api.ApplyPolicyRequest(policy=policy_pb2.Policy(owner=OWNER)))
    watch = policies.WatchPolicy(api.WatchPolicyRequest(owner=OWNER))
    checkpoints = (event.checkpoint for event in watch if event.HasField("checkpoint"))
    next(checkpoints)  # The first one closes the snapshot.

    edit_one_rule(policies)
    last = add_in_one_commit(policies, block("smb", 445), block("rdp", 3389))
    print("the rules are", list(rule_names(policies)))

    seen: list[int] = []
    while last not in seen:
        seen += [commit.revision for commit in next(checkpoints).commits]
    print("the watch saw revisions", seen)

    request = stats_api.WatchStatsRequest(
        rules=stats_api.RuleSelection(owner=OWNER), interval=Duration(nanos=100_000_000)
    )
    *_, sample = itertools.islice(StatsServiceStub(channel).WatchStats(request), 3)
    print("the statistics cover", [rule.name for rule in sample.stats.rules])


def connect(server: str, pems: list[Path]) -> grpc.Channel:
    if not pems:
        return grpc.insecure_channel(server)
    ca, cert, key = (path.read_bytes() for path in pems)
    credentials = grpc.ssl_channel_credentials(
        root_certificates=ca, certificate_chain=cert, private_key=key
    )
    return grpc.secure_channel(server, credentials)


def main() -> None:
    parser = argparse.ArgumentParser(description="A tour of Sanitizer's API.")
    parser.add_argument("server", help="unix:PATH or HOST:PORT")
    parser.add_argument("pems", nargs="*", type=Path, help="for TLS: CA CERT KEY")
    arguments = parser.parse_args()
    if len(arguments.pems) not in (0, 3):
        parser.error("TLS takes three PEM files: CA CERT KEY")
    with connect(arguments.server, arguments.pems) as channel:
        tour(channel)


if __name__ == "__main__":
    main()
