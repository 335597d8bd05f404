//! The failures that several modules report.

use sanitizer_api::{ErrorReason, Failure};
use sanitizer_dataplane::Error as KernelError;

pub fn kernel_failure(error: KernelError) -> Failure {
    let reason = match error {
        KernelError::NoSuchInterface { .. } => ErrorReason::InterfaceNotFound,
        KernelError::NotEthernet(_)
        | KernelError::HookBusy { .. }
        | KernelError::NoNativeMode { .. } => ErrorReason::CannotAttach,
        KernelError::FrameTooLong(_) => ErrorReason::LimitExceeded,
        _ => ErrorReason::KernelFailed,
    };
    Failure::new(reason, error.to_string())
}

pub fn stopping() -> Failure {
    Failure::new(ErrorReason::Stopping, "the daemon is stopping")
}
