//! Operators, their parameters, and the profiles that name ready sets of them.

use std::collections::BTreeMap;

use sanitizer_abi::{Named, Operator, named_enum};

/// The TCP options that `remove_unlisted_options` leaves, unless it is given a list: MSS, window
/// scale, SACK, timestamps, the two signatures, MPTCP, Fast Open and AccECN.
const USUAL_OPTIONS: &[u32] = &[2, 3, 4, 5, 8, 19, 29, 30, 34, 172, 174];

named_enum! {
    /// A ready set of operators.
    enum Profile {
        /// Harms no conforming traffic.
        Safe = "safe",
        /// Also removes what is allowed, but seldom needed and easily abused.
        Strict = "strict",
    }
}

impl Profile {
    pub fn has(self, operator: Operator) -> bool {
        use Operator::*;
        match operator {
            DropImpossibleSources
            | DropSourceRoutes
            | DropTinyFragments
            | DropOversizedFragments
            | ClearIpReserved
            | ZeroEchoCode
            | SanitizeFlags
            | DropBadOptions
            | ClearReserved
            | FixUrgent
            | RemoveMisplacedOptions
            | ClearOptionPadding => true,
            VerifyChecksums
            | DropBroadcastEcho
            | DropOverlappingFragments
            | StripIpOptions
            | TrimPadding
            | RemoveUnlistedOptions
            | StripSynData
            | StripRstData => self == Self::Strict,
            _ => false,
        }
    }
}

/// Operators and their parameters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Normalization {
    pub profile: Option<Profile>,
    /// As listed, beside the profile's. They run in the order of [`Operator`].
    pub operators: Vec<Operator>,
    pub parameters: BTreeMap<Parameter, u32>,
    /// Kinds of TCP options.
    pub allowed_options: Option<Vec<u32>>,
}

impl Normalization {
    pub fn has(&self, operator: Operator) -> bool {
        self.operators.contains(&operator) || self.profile.is_some_and(|set| set.has(operator))
    }

    /// The operators that run, in their order.
    pub fn running(&self) -> impl Iterator<Item = Operator> {
        let candidates = if self.is_idle() { &[] } else { Operator::ALL };
        candidates.iter().copied().filter(|&operator| self.has(operator))
    }

    /// Whether no operator runs.
    pub fn is_idle(&self) -> bool {
        self.operators.is_empty() && self.profile.is_none()
    }

    /// The kinds of TCP options that `remove_unlisted_options` leaves.
    pub fn options_left(&self) -> &[u32] {
        self.allowed_options.as_deref().unwrap_or(USUAL_OPTIONS)
    }

    /// A parameter's value. One that is left out imposes no bound.
    pub fn parameter(&self, parameter: Parameter) -> u16 {
        let unbounded = match parameter {
            Parameter::ClampWindowMin => 0,
            _ => u16::MAX,
        };
        let given = self.parameters.get(&parameter);
        given.map_or(unbounded, |&value| value as u16)
    }
}

named_enum! {
    /// A number that an operator needs.
    enum Parameter {
        MssClamp = "mss_clamp",
        WindowScaleMax = "window_scale_max",
        ClampWindowMin = "clamp_window_min",
        ClampWindowMax = "clamp_window_max",
        WindowValue = "window_value",
        TtlMin = "ttl_min",
        DscpValue = "dscp_value",
    }
}

impl Parameter {
    /// The operators that read it.
    pub fn operators(self) -> &'static [Operator] {
        match self {
            Self::MssClamp => &[Operator::ClampMss, Operator::ClampSentMss],
            Self::WindowScaleMax => &[Operator::EnforceWscale],
            Self::ClampWindowMin | Self::ClampWindowMax => &[Operator::ClampWindow],
            Self::WindowValue => &[Operator::ForceWindow],
            Self::TtlMin => &[Operator::MinTtl],
            Self::DscpValue => &[Operator::SetDscp],
        }
    }

    /// The values that it can have.
    pub fn bounds(self) -> std::ops::RangeInclusive<u32> {
        match self {
            Self::MssClamp => 1..=0xffff,
            Self::WindowScaleMax => 0..=14,
            // Only a neighbour's packet may arrive with 255.
            Self::TtlMin => 1..=254,
            Self::DscpValue => 0..=63,
            _ => 0..=0xffff,
        }
    }
}
