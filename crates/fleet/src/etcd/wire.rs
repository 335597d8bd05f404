//! The messages of etcd's v3 API that a fleet needs, with only the fields that it uses.
//!
//! A member of a `oneof` is written as an optional field, which is the same on the wire.

use prost::Message;

#[derive(Message)]
pub struct Header {
    /// The revision of the whole store when etcd answered.
    #[prost(int64, tag = "3")]
    pub revision: i64,
}

#[derive(Message)]
pub struct KeyValue {
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
    /// The store's revision when the key was last written.
    #[prost(int64, tag = "3")]
    pub mod_revision: i64,
    #[prost(bytes = "vec", tag = "5")]
    pub value: Vec<u8>,
    #[prost(int64, tag = "6")]
    pub lease: i64,
}

#[derive(Message)]
pub struct RangeRequest {
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
    /// The first key that is not wanted; empty for `key` alone.
    #[prost(bytes = "vec", tag = "2")]
    pub range_end: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub limit: i64,
    /// Reads the store as it was then; 0 for now.
    #[prost(int64, tag = "4")]
    pub revision: i64,
    #[prost(bool, tag = "8")]
    pub keys_only: bool,
}

#[derive(Message)]
pub struct RangeResponse {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(message, repeated, tag = "2")]
    pub found: Vec<KeyValue>,
    #[prost(bool, tag = "3")]
    pub more: bool,
}

#[derive(Message)]
pub struct PutRequest {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(bytes = "vec", tag = "2")]
    pub value: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub lease: i64,
}

#[derive(Message)]
pub struct DeleteRequest {
    #[prost(string, tag = "1")]
    pub key: String,
}

/// The `target` that compares a key's `mod_revision`, which is 0 if there is no such key.
pub const MOD_REVISION: i32 = 2;

/// With no operator given, it tests for equality.
#[derive(Message)]
pub struct Compare {
    #[prost(int32, tag = "2")]
    pub target: i32,
    #[prost(string, tag = "3")]
    pub key: String,
    #[prost(int64, optional, tag = "6")]
    pub mod_revision: Option<i64>,
}

#[derive(Message)]
pub struct Operation {
    #[prost(message, optional, tag = "2")]
    pub put: Option<PutRequest>,
    #[prost(message, optional, tag = "3")]
    pub delete: Option<DeleteRequest>,
}

#[derive(Message)]
pub struct TxnRequest {
    #[prost(message, repeated, tag = "1")]
    pub conditions: Vec<Compare>,
    #[prost(message, repeated, tag = "2")]
    pub if_all_hold: Vec<Operation>,
}

#[derive(Message)]
pub struct TxnResponse {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(bool, tag = "2")]
    pub succeeded: bool,
}

#[derive(Message)]
pub struct WatchRequest {
    #[prost(message, required, tag = "1")]
    pub create: WatchCreate,
}

#[derive(Message)]
pub struct WatchCreate {
    #[prost(string, tag = "1")]
    pub key: String,
}

#[derive(Message)]
pub struct WatchResponse {
    #[prost(bool, tag = "4")]
    pub canceled: bool,
    #[prost(string, tag = "6")]
    pub cancel_reason: String,
}

#[derive(Message)]
pub struct LeaseGrantRequest {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
}

#[derive(Message)]
pub struct LeaseKeepAliveRequest {
    #[prost(int64, tag = "1")]
    pub id: i64,
}

/// The answer both to a grant and to a renewal.
#[derive(Message)]
pub struct LeaseResponse {
    #[prost(int64, tag = "2")]
    pub id: i64,
    /// Not above 0 if the lease has ended.
    #[prost(int64, tag = "3")]
    pub seconds: i64,
}

#[derive(Message)]
pub struct AuthenticateRequest {
    #[prost(string, tag = "1")]
    pub user: String,
    #[prost(string, tag = "2")]
    pub password: String,
}

#[derive(Message)]
pub struct AuthenticateResponse {
    #[prost(string, tag = "2")]
    pub token: String,
}
