//! Converts between the policy model's enums and those of the same names in the API.

use sanitizer_policy::{
    Action, Direction, FragmentPosition, MitigationMode, Named, Operator, PacketVerdict, Per,
    Profile, State as ConnectionState, Tracking, Verdict,
};

use crate::{Failure, v1};

/// A model's enum whose variants have twins of the same names in the API.
pub trait Twin: Named {
    /// The twin's number.
    fn number(self) -> i32;
}

macro_rules! twins {
    ($($model:ident: $prefix:literal),*) => {$(
        impl Twin for $model {
            fn number(self) -> i32 {
                let name = [$prefix, &self.name().to_uppercase()].concat();
                v1::$model::from_str_name(&name).expect("every variant is in the API").into()
            }
        }
    )*};
}
twins!(Per: "PER_", Action: "ACTION_", Verdict: "VERDICT_", Operator: "OPERATOR_");
twins!(Profile: "PROFILE_", Tracking: "TRACKING_", ConnectionState: "CONNECTION_STATE_");
twins!(Direction: "DIRECTION_", MitigationMode: "MITIGATION_MODE_");
twins!(FragmentPosition: "FRAGMENT_POSITION_", PacketVerdict: "PACKET_VERDICT_");

pub(crate) fn twin<T: Twin>(field: &str, number: i32) -> Result<T, Failure> {
    T::ALL.iter().copied().find(|variant| variant.number() == number).ok_or_else(|| match number {
        0 => Failure::invalid(field, "it must be specified"),
        _ => Failure::invalid(field, format!("this daemon does not know the value {number}")),
    })
}

/// The variant with this number, if a field has one.
pub fn optional_twin<T: Twin>(field: &str, number: i32) -> Result<Option<T>, Failure> {
    (number != 0).then(|| twin(field, number)).transpose()
}
