//! Whether a Service is published, and if not, why.

/// The reason in the condition `onionbraid/Ready`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Published,
    WaitingForBackends,
    Publishing,
    BackendsDown,
    NotPublished,
    TorUnavailable,
    KeyMissing,
    KeyUnreadable,
    KeyInUse,
    WaitingForKey,
    WrongKey,
    NodePortsOpen,
    PortsUnnamed,
    /// It is only counted and logged, since the status is the other controller's.
    ServedElsewhere,
    InvalidConfig,
    Unsupported,
    OverLimit,
    WriteFailed,
}

impl Reason {
    pub const ALL: [Self; 18] = [
        Self::Published,
        Self::WaitingForBackends,
        Self::Publishing,
        Self::BackendsDown,
        Self::NotPublished,
        Self::TorUnavailable,
        Self::KeyMissing,
        Self::KeyUnreadable,
        Self::KeyInUse,
        Self::WaitingForKey,
        Self::WrongKey,
        Self::NodePortsOpen,
        Self::PortsUnnamed,
        Self::ServedElsewhere,
        Self::InvalidConfig,
        Self::Unsupported,
        Self::OverLimit,
        Self::WriteFailed,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Published => "Published",
            Self::WaitingForBackends => "WaitingForBackends",
            Self::Publishing => "Publishing",
            Self::BackendsDown => "BackendsDown",
            Self::NotPublished => "NotPublished",
            Self::TorUnavailable => "TorUnavailable",
            Self::KeyMissing => "KeyMissing",
            Self::KeyUnreadable => "KeyUnreadable",
            Self::KeyInUse => "KeyInUse",
            Self::WaitingForKey => "WaitingForKey",
            Self::WrongKey => "WrongKey",
            Self::NodePortsOpen => "NodePortsOpen",
            Self::PortsUnnamed => "PortsUnnamed",
            Self::ServedElsewhere => "ServedElsewhere",
            Self::InvalidConfig => "InvalidConfig",
            Self::Unsupported => "Unsupported",
            Self::OverLimit => "OverLimit",
            Self::WriteFailed => "WriteFailed",
        }
    }

    /// Whether every new Service passes through it.
    pub fn is_normal(self) -> bool {
        matches!(self, Self::Published | Self::WaitingForBackends | Self::Publishing)
    }

    /// Whether only the administrator can mend it, and the address is at stake.
    pub fn is_alarm(self) -> bool {
        matches!(self, Self::KeyMissing | Self::KeyUnreadable | Self::WrongKey)
    }

    pub fn because(self, message: impl Into<String>) -> Verdict {
        Verdict { reason: self, message: message.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub reason: Reason,
    /// The Service's tenant reads it.
    pub message: String,
}
