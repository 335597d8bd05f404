//! Errors with stable reasons, and the one place that gives them gRPC codes.

use std::collections::HashMap;
use std::fmt;

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::v1::ErrorReason;

const DOMAIN: &str = "sanitizer";
const PREFIX: &str = "ERROR_REASON_";
const FIELD_KEY: &str = "field";

/// Why the daemon refused a call.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct Failure {
    pub reason: ErrorReason,
    /// The path in the request of the field at fault, such as `policy.rules[3].match.dst_port`.
    pub field: Option<String>,
    /// For people. Its wording may change.
    pub message: String,
}

impl Failure {
    pub fn new(reason: ErrorReason, message: impl Into<String>) -> Self {
        Self { reason, field: None, message: message.into() }
    }

    pub fn of_field(
        reason: ErrorReason,
        field: impl Into<String>,
        message: impl Into<String>,
    ) -> Self {
        Self { field: Some(field.into()), ..Self::new(reason, message) }
    }

    /// A field has a value that it cannot have.
    pub fn invalid(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self::of_field(ErrorReason::InvalidField, field, message)
    }

    /// Puts the field at fault inside `parent`.
    pub fn within(self, parent: &str) -> Self {
        Self { field: self.field.map(|field| format!("{parent}.{field}")), ..self }
    }

    /// Reads a status that the daemon sent. Any other, such as a broken connection's, gives `None`.
    pub fn from_status(status: &Status) -> Option<Self> {
        let mut info = status.get_details_error_info().filter(|info| info.domain == DOMAIN)?;
        let field = info.metadata.remove(FIELD_KEY);
        let message =
            field.as_ref().and_then(|field| status.message().strip_prefix(&format!("{field}: ")));
        Some(Self {
            reason: ErrorReason::from_str_name(&format!("{PREFIX}{}", info.reason))
                .unwrap_or_default(),
            message: message.unwrap_or(status.message()).to_owned(),
            field,
        })
    }

    fn code(&self) -> Code {
        use ErrorReason::*;
        match self.reason {
            InvalidField | UnknownField | RequestIdReused => Code::InvalidArgument,
            RuleNotFound | RevisionNotFound | InterfaceNotFound => Code::NotFound,
            SignatureNotFound | SourceNotFound => Code::NotFound,
            SetNotFound | IndicatorListNotFound => Code::NotFound,
            SetInUse | SuspectList | NoEarlierList | OwnerFollowsFleet => Code::FailedPrecondition,
            InterfaceHasAddress | AddressSpared | OwnerIsAutomatic => Code::FailedPrecondition,
            RuleExists => Code::AlreadyExists,
            EtagMismatch => Code::Aborted,
            ConfirmationPending | NothingToConfirm | CannotAttach => Code::FailedPrecondition,
            SourceUnreadable | TooManySignaturesLost => Code::FailedPrecondition,
            LimitExceeded | StoreFull => Code::ResourceExhausted,
            Unspecified | StoreFailed | KernelFailed => Code::Internal,
            NoCredentials => Code::Unauthenticated,
            NotAllowed => Code::PermissionDenied,
            Stopping => Code::Unavailable,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(field) = &self.field {
            write!(f, "{field}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl From<Failure> for Status {
    fn from(failure: Failure) -> Self {
        let metadata: HashMap<_, _> =
            failure.field.iter().map(|field| (FIELD_KEY.to_owned(), field.clone())).collect();
        let reason = failure.reason.as_str_name().trim_start_matches(PREFIX);
        let mut details = ErrorDetails::with_error_info(reason, DOMAIN, metadata);
        if let Some(field) = &failure.field {
            details.add_bad_request_violation(field, &failure.message);
        }
        Status::with_error_details(failure.code(), failure.to_string(), details)
    }
}
