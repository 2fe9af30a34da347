//! Reads and adds the access rules of topics and groups.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{fmt, ptr};

use rdkafka::bindings as c;
use rdkafka::bindings::rd_kafka_AclOperation_t::{self as NativeOperation, *};
use rdkafka::bindings::rd_kafka_AclPermissionType_t::*;
use rdkafka::bindings::rd_kafka_ResourcePatternType_t::*;
use rdkafka::bindings::rd_kafka_ResourceType_t::*;
use rdkafka::client::Client;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use replay_common::Error;

use super::request::{Owned, c_string, code, items, request, request_of_any, string};
use crate::{Cluster, Observer};

/// Rules that deny sort first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Acl {
    pub allows: bool,
    pub kind: ResourceKind,
    pub name: String,
    pub pattern: Pattern,
    pub principal: String,
    pub host: String,
    pub operation: Operation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ResourceKind {
    Topic,
    Group,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pattern {
    /// The whole name, or `*` for any.
    Literal,
    Prefixed,
}

/// Those that apply to a topic or a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    All,
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    DescribeConfigs,
    AlterConfigs,
}

const OPERATIONS: [(Operation, NativeOperation); 9] = [
    (Operation::All, RD_KAFKA_ACL_OPERATION_ALL),
    (Operation::Read, RD_KAFKA_ACL_OPERATION_READ),
    (Operation::Write, RD_KAFKA_ACL_OPERATION_WRITE),
    (Operation::Create, RD_KAFKA_ACL_OPERATION_CREATE),
    (Operation::Delete, RD_KAFKA_ACL_OPERATION_DELETE),
    (Operation::Alter, RD_KAFKA_ACL_OPERATION_ALTER),
    (Operation::Describe, RD_KAFKA_ACL_OPERATION_DESCRIBE),
    (Operation::DescribeConfigs, RD_KAFKA_ACL_OPERATION_DESCRIBE_CONFIGS),
    (Operation::AlterConfigs, RD_KAFKA_ACL_OPERATION_ALTER_CONFIGS),
];

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, principal, host, operation, .. } = self;
        let verb = if self.allows { "allow" } else { "deny" };
        let kind = if self.kind == ResourceKind::Topic { "topic" } else { "group" };
        let rest = if self.pattern == Pattern::Prefixed { "..." } else { "" };
        write!(f, "{verb} {principal} from {host} to {operation:?} {kind} {name}{rest}")
    }
}

impl Cluster {
    /// Of all topics and groups. Brokers without an authorizer have none.
    pub fn acls(&self) -> Result<BTreeSet<Acl>, Error> {
        // SAFETY: a filter takes null for any text. The result is of this request's type, and lives as long as `event`.
        self.ask(|client, timeout| unsafe {
            let filter = c::rd_kafka_AclBindingFilter_new(
                RD_KAFKA_RESOURCE_ANY,
                ptr::null(),
                RD_KAFKA_RESOURCE_PATTERN_ANY,
                ptr::null(),
                ptr::null(),
                RD_KAFKA_ACL_OPERATION_ANY,
                RD_KAFKA_ACL_PERMISSION_TYPE_ANY,
                ptr::null_mut(),
                0,
            );
            let filter = Owned::new(filter, c::rd_kafka_AclBinding_destroy, Code::InvalidArgument)?;
            let send = |handle, options: *mut _, queue| c::rd_kafka_DescribeAcls(handle, filter.0, options, queue);
            let event = request_of_any(client.client(), timeout, None, send)?;
            let result = c::rd_kafka_event_DescribeAcls_result(event.0);
            let found = items(|count| c::rd_kafka_DescribeAcls_result_acls(result, count));
            // librdkafka drops the error of this answer, so a refusal looks like an empty list.
            if found.is_empty() && !may_describe_cluster(client.client(), timeout)? {
                return Err(KafkaError::Global(Code::ClusterAuthorizationFailed));
            }
            Ok(found.iter().filter_map(|&binding| read(binding)).collect())
        })
    }

    /// Adding a rule that exists changes nothing.
    pub fn add_acls(&self, acls: &[&Acl]) -> Result<(), Error> {
        if acls.is_empty() {
            return Ok(());
        }
        // SAFETY: the request copies the bindings. The result is of its type, and lives as long as `event`.
        self.ask(|client, timeout| unsafe {
            let bindings = acls.iter().copied().map(binding).collect::<KafkaResult<Vec<_>>>()?;
            let mut pointers: Vec<_> = bindings.iter().map(|it| it.0).collect();
            let event = request(client.client(), timeout, |handle, options, queue| {
                c::rd_kafka_CreateAcls(handle, pointers.as_mut_ptr(), pointers.len(), options, queue);
            })?;
            let result = c::rd_kafka_event_CreateAcls_result(event.0);
            let answers = items(|count| c::rd_kafka_CreateAcls_result_acls(result, count));
            let refusal = answers.iter().find_map(|&answer| code(c::rd_kafka_acl_result_error(answer)));
            refusal.map_or(Ok(()), |code| Err(KafkaError::Global(code)))
        })
    }
}

/// True also if the brokers are too old to tell.
fn may_describe_cluster(client: &Client<Observer>, timeout: Duration) -> KafkaResult<bool> {
    // SAFETY: the result is of this request's type, and lives as long as `event`.
    unsafe {
        let event = request_of_any(client, timeout, None, |handle, options, queue| {
            c::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
            c::rd_kafka_DescribeCluster(handle, options, queue);
        })?;
        let (result, mut count) = (c::rd_kafka_event_DescribeCluster_result(event.0), 0);
        let rights = c::rd_kafka_DescribeCluster_result_authorized_operations(result, &mut count);
        // Old brokers send no list. Others send an empty one to a user who lacks Describe.
        Ok(rights.is_null() || count > 0)
    }
}

/// # Safety
/// `binding` is alive.
unsafe fn read(binding: *const c::rd_kafka_AclBinding_t) -> Option<Acl> {
    // SAFETY: promised by the caller.
    unsafe {
        let operation = c::rd_kafka_AclBinding_operation(binding);
        Some(Acl {
            allows: c::rd_kafka_AclBinding_permission_type(binding) == RD_KAFKA_ACL_PERMISSION_TYPE_ALLOW,
            kind: match c::rd_kafka_AclBinding_restype(binding) {
                RD_KAFKA_RESOURCE_TOPIC => ResourceKind::Topic,
                RD_KAFKA_RESOURCE_GROUP => ResourceKind::Group,
                _ => return None,
            },
            name: string(c::rd_kafka_AclBinding_name(binding)),
            pattern: match c::rd_kafka_AclBinding_resource_pattern_type(binding) {
                RD_KAFKA_RESOURCE_PATTERN_PREFIXED => Pattern::Prefixed,
                _ => Pattern::Literal,
            },
            principal: string(c::rd_kafka_AclBinding_principal(binding)),
            host: string(c::rd_kafka_AclBinding_host(binding)),
            operation: OPERATIONS.iter().find(|(_, native)| *native == operation)?.0,
        })
    }
}

fn binding(acl: &Acl) -> KafkaResult<Owned<c::rd_kafka_AclBinding_t>> {
    let (name, principal, host) = (c_string(&acl.name)?, c_string(&acl.principal)?, c_string(&acl.host)?);
    let operation = OPERATIONS.iter().find(|(ours, _)| *ours == acl.operation);
    // SAFETY: the binding copies its texts.
    unsafe {
        let binding = c::rd_kafka_AclBinding_new(
            if acl.kind == ResourceKind::Topic { RD_KAFKA_RESOURCE_TOPIC } else { RD_KAFKA_RESOURCE_GROUP },
            name.as_ptr(),
            match acl.pattern {
                Pattern::Literal => RD_KAFKA_RESOURCE_PATTERN_LITERAL,
                Pattern::Prefixed => RD_KAFKA_RESOURCE_PATTERN_PREFIXED,
            },
            principal.as_ptr(),
            host.as_ptr(),
            operation.map_or(RD_KAFKA_ACL_OPERATION_UNKNOWN, |(_, native)| *native),
            if acl.allows { RD_KAFKA_ACL_PERMISSION_TYPE_ALLOW } else { RD_KAFKA_ACL_PERMISSION_TYPE_DENY },
            ptr::null_mut(),
            0,
        );
        Owned::new(binding, c::rd_kafka_AclBinding_destroy, Code::InvalidArgument)
    }
}
