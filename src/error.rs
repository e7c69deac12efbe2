//! Error codes: what a script branches on, what deserves a retry, and what the operator can do next.

mod refusal;

use std::fmt;
use std::path::PathBuf;
use std::sync::LazyLock;

use regex::{Regex, RegexSet};
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};

pub use self::refusal::Refusal;

/// The kind of an error. JSON output has it in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Code {
    /// The cloud's credentials are missing, wrong or expired.
    Unauthenticated,
    /// The credentials lack a permission.
    Unauthorized,
    /// The account has reached a quota.
    QuotaExceeded,
    /// The cloud has had too many requests.
    RateLimited,
    /// An object can't be deleted while another uses it.
    DependencyInTheWay,
    /// The cloud has no capacity for now.
    ResourcesDepleted,
    /// Kubernetes has no node for an engine's Pod.
    Unschedulable,
    /// The cloud or the engine rejects a value or a template.
    ConfigurationProblem,
    /// The cloud has answered with a server error.
    CloudUnavailable,
    /// A connection to the cloud was reset, or timed out.
    Network,
    /// The engine failed for a reason that has no code of its own.
    Engine,
    /// A file, a flag or an argument is wrong.
    InvalidInput,
    /// Going on would not be safe.
    Refused,
    /// The changes need an approval that has not been given.
    ApprovalRequired,
    /// The operator has answered no.
    Declined,
    /// Another run holds the cluster's lock.
    Locked,
    /// This run no longer holds the lock, and has stopped writing.
    LockLost,
    /// The store can't be read or written.
    Store,
    /// The key of an encrypted store is missing or wrong.
    AgeKey,
    /// A stored state or record is damaged.
    UnreadableState,
    /// A resource may exist that is in no state.
    NeedsRecovery,
    /// A hook has failed.
    Hook,
    /// A machine can't be reached over SSH.
    Ssh,
    /// A step of installing or keeping Kubernetes failed.
    Kubernetes,
    /// A node is not ready, so that the roll can't go on.
    NotReady,
    /// The time allowed has run out.
    Timeout,
    /// A signal or a [`Shutdown`](crate::shutdown::Shutdown) has stopped the command.
    Interrupted,
    /// None of the other codes fits.
    Other,
}

/// The first match wins, so what a retry can't help comes before what it can.
const CLOUD_PATTERNS: [(Code, &str); 9] = [
    (
        Code::Unauthenticated,
        r"\b(AuthFailure|InvalidClientTokenId|InvalidAccessKeyId|SignatureDoesNotMatch|ExpiredToken(Exception)?|RequestExpired|InvalidAuthenticationToken(Tenant)?|invalid_grant)\b|No valid credential sources|AWS account ID not allowed|Authentication failed|request you have made requires authentication|(StatusCode:|but got) 401\b",
    ),
    (
        Code::QuotaExceeded,
        r"\b((Vcpu|Instance|Vpc|Address|Volume|InternetGateway|NatGateway|NetworkInterface|SecurityGroup|RulesPerSecurityGroup|Route|RouteTable|Resource)?LimitExceeded|OverQuota|QuotaExceeded|QUOTA_EXCEEDED|TooManyLoadBalancers)\b|(?i:quota exceeded|exceeds? (the )?allowed \w+ quota)",
    ),
    (
        Code::Unauthorized,
        r"\b(UnauthorizedOperation|AccessDenied(Exception)?|AuthorizationFailed|PolicyNotAuthorized|OptInRequired)\b|is not authorized to perform|Policy doesn't allow",
    ),
    (
        Code::DependencyInTheWay,
        r"\b(DependencyViolation|DeleteConflict|\w+\.InUse|(Router|Subnet|Network|SecurityGroup|Port|Volume)InUse)\b",
    ),
    (
        Code::ConfigurationProblem,
        r"\b(InvalidParameter(Value|Combination)?|InvalidAMIID\.\w+|InvalidSubnet\.(Range|Conflict)|InvalidVpc\.Range|InvalidKeyPair\.\w+|InvalidKey\.Format)\b|Invalid value for (input )?variable|Unsupported (argument|attribute|block type)|Missing required argument|No value for required variable|Reference to undeclared|(Resource|Module output value) (pre|post)condition failed|Your query returned no results",
    ),
    (
        Code::RateLimited,
        r"\b(RequestLimitExceeded|Throttling(Exception)?|SlowDown|TooManyRequests(Exception)?)\b|(?i:too many requests|rate exceeded)|(StatusCode:|but got) 429\b",
    ),
    (
        Code::ResourcesDepleted,
        r"\b(Insufficient(Instance|Host|ReservedInstance|Volume)Capacity|ZONE_RESOURCE_POOL_EXHAUSTED|ZonalAllocationFailed)\b|No valid host was found",
    ),
    (
        Code::CloudUnavailable,
        r"(StatusCode:|but got) 50[0234]\b|\b(ServiceUnavailable|Service Unavailable|Internal Server Error|Bad Gateway|Gateway Time-?out)\b|temporary overloading or maintenance",
    ),
    (Code::Network, r"connection reset by peer|i/o timeout|TLS handshake timeout|Client\.Timeout exceeded"),
];

/// Plugins' errors that don't say what to do. The first match wins, and `$1` is its first group.
const ADVICE: [(&str, &str); 8] = [
    (
        r"AWS account ID not allowed",
        "These credentials are not for the account in `settings.accountId`. Use that account's, or correct the setting.",
    ),
    (
        r#"no results.*\s+with data\.aws_ami\.class\["(.+)"\]"#,
        "This account has no image $1 in this region. Correct `instanceClass.ami`.",
    ),
    (
        r#"no results.*\s+with data\.openstack_compute_flavor_v2\.class\["(.+)"\]"#,
        "This project has no flavor $1. Correct `instanceClass.flavor`.",
    ),
    (
        r"^Resource not found.*\s+with openstack_compute_instance_v2\.",
        "Plugin 1.x can't read a server whose flavor was deleted. Run `openstack server resize --flavor NEW SERVER`, \
         confirm the resize, and put the new flavor in the cluster file.",
    ),
    (
        r"Invalid power_state for instance (\S+): (?:VERIFY_)?RESIZE",
        "A resize of this server is unfinished. When its status is VERIFY_RESIZE, run `openstack server resize confirm $1`.",
    ),
    (
        r"Invalid power_state for instance (\S+): SOFT_DELETED",
        "The cloud still keeps this deleted server. Run `openstack server restore $1`, or `openstack server delete --force $1`.",
    ),
    (
        r"Invalid power_state for instance (\S+): (?:PAUSED|SUSPENDED|RESCUE)",
        "The plugin can't read a server in this status. Run `openstack server unpause $1`, or `resume` or `unrescue`.",
    ),
    (r"Invalid power_state for instance", "The plugin can't read a server in this status. Wait until it has passed."),
];

/// The next step after a plugin's error, where hullctl knows it.
pub(crate) fn advice(error: &str) -> Option<String> {
    static PATTERNS: LazyLock<[Regex; ADVICE.len()]> =
        LazyLock::new(|| ADVICE.map(|(pattern, _)| Regex::new(pattern).expect("the patterns are valid")));
    let (found, text) =
        PATTERNS.iter().zip(ADVICE).find_map(|(pattern, (_, text))| pattern.captures(error).zip(Some(text)))?;
    let mut advice = String::new();
    found.expand(text, &mut advice);
    Some(advice)
}

impl Code {
    /// Sorts a cloud's error by its text.
    pub(crate) fn classify(text: &str) -> Self {
        static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
            RegexSet::new(CLOUD_PATTERNS.map(|(_, pattern)| pattern)).expect("the patterns are valid")
        });
        PATTERNS.matches(text).iter().next().map_or(Self::Engine, |index| CLOUD_PATTERNS[index].0)
    }

    /// The code that an error or any of its causes carries.
    pub fn of(error: &anyhow::Error) -> Self {
        error.downcast_ref::<Coded>().map_or(Self::Other, |coded| coded.code)
    }

    /// Whether the same request may succeed if it is repeated later.
    pub fn is_transient(self) -> bool {
        matches!(
            self,
            Self::RateLimited | Self::ResourcesDepleted | Self::Unschedulable | Self::CloudUnavailable | Self::Network
        )
    }

    /// The next step, where the error's own message can't know it.
    pub fn hint(self) -> Option<&'static str> {
        Some(match self {
            Self::Unauthenticated => "Check the cloud's credentials in the environment, then run the command again.",
            Self::Unauthorized => "Grant these credentials the permission named above, then run the command again.",
            Self::QuotaExceeded => "Raise the quota or free some resources, then run the command again.",
            Self::RateLimited => "Run the command again with a lower --parallelism.",
            Self::DependencyInTheWay => {
                "Remove what still uses the resource, such as a load balancer that Kubernetes made, then run the command again."
            }
            Self::ResourcesDepleted => "Choose another machine type or zone, or run the command again later.",
            Self::ConfigurationProblem => "Correct the cluster file or the templates, then run the command again.",
            Self::CloudUnavailable | Self::Network => "Run the command again when the cloud can be reached.",
            Self::Engine | Self::Hook | Self::Ssh | Self::Kubernetes => {
                "Mend the cause, then run the same command again: it resumes."
            }
            Self::Timeout => "Run the same command again, with a longer --timeout if need be: it resumes.",
            Self::Interrupted => "Run the same command again: it resumes.",
            _ => return None,
        })
    }
}

/// An error with its code, as reports show it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub struct Coded {
    /// What a program branches on.
    pub code: Code,
    /// Without the line that names the log, which `Display` adds.
    pub message: String,
    /// The file with all that the engine or the hook printed.
    #[serde(skip)]
    pub log: Option<PathBuf>,
    /// The reason as data, if hullctl has refused to go on.
    #[serde(skip)]
    pub refusal: Option<Box<Refusal>>,
}

impl fmt::Display for Coded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.log.iter().try_for_each(|log| write!(f, "\nFull log: {}", log.display()))
    }
}

/// In JSON, `message` is the whole text that people see.
impl Serialize for Coded {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("code", &self.code)?;
        map.serialize_entry("message", &self.to_string())?;
        self.log.iter().try_for_each(|log| map.serialize_entry("log", &log.to_string_lossy()))?;
        self.refusal.iter().try_for_each(|refusal| map.serialize_entry("refusal", refusal))?;
        map.end()
    }
}

impl Coded {
    /// An error without a log or a refusal.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), log: None, refusal: None }
    }

    /// The error of work that was asked to stop.
    pub fn interrupted() -> Self {
        Self::new(Code::Interrupted, "stopped before it was done")
    }
}

impl From<&anyhow::Error> for Coded {
    fn from(error: &anyhow::Error) -> Self {
        let text = |cause: &(dyn std::error::Error + 'static)| {
            cause.downcast_ref::<Self>().map_or_else(|| cause.to_string(), |coded| coded.message.clone())
        };
        let message = error.chain().map(text).collect::<Vec<_>>().join(": ");
        match error.downcast_ref::<Self>() {
            Some(coded) => Self { message, ..coded.clone() },
            None => Self::new(Code::Other, message),
        }
    }
}

/// Gives a code to an error that has none yet.
pub(crate) trait OrCode<T> {
    fn or_code(self, code: Code) -> anyhow::Result<T>;
}

impl<T> OrCode<T> for anyhow::Result<T> {
    fn or_code(self, code: Code) -> anyhow::Result<T> {
        self.map_err(|error| match Code::of(&error) {
            Code::Other => Coded { code, ..Coded::from(&error) }.into(),
            _ => error,
        })
    }
}

/// The outcome of an apply and of saving its state. If both failed, the error tells of both, with the save's code.
pub(crate) fn and_saved(applied: anyhow::Result<()>, saved: anyhow::Result<()>) -> anyhow::Result<()> {
    match (applied, saved) {
        (Err(applied), Err(saved)) if Code::of(&applied) != Code::Interrupted => {
            let (applied, saved) = (Coded::from(&applied), Coded::from(&saved));
            let message = format!("{}\nAfter that, {}", applied.message, saved.message);
            Err(Coded { code: saved.code, message, ..applied }.into())
        }
        (applied, saved) => saved.and(applied),
    }
}

/// Returns early with a [`Coded`] error.
macro_rules! fail {
    ($code:ident, $($message:tt)+) => {
        return Err($crate::error::Coded::new($crate::error::Code::$code, format!($($message)+)).into())
    };
}
pub(crate) use fail;

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn cloud_errors_are_sorted_by_their_text() {
        for (text, code) in [
            ("StatusCode: 401, api error AuthFailure: AWS was not able to validate", Code::Unauthenticated),
            ("StatusCode: 403, api error UnauthorizedOperation", Code::Unauthorized),
            ("api error VcpuLimitExceeded: You have requested more", Code::QuotaExceeded),
            ("but got 409 instead {\"NeutronError\": {\"type\": \"OverQuota\"", Code::QuotaExceeded),
            ("StatusCode: 503, api error RequestLimitExceeded", Code::RateLimited),
            ("api error DependencyViolation: has dependencies", Code::DependencyInTheWay),
            ("StatusCode: 500, api error InsufficientInstanceCapacity", Code::ResourcesDepleted),
            ("api error InvalidAMIID.NotFound", Code::ConfigurationProblem),
            ("https response error StatusCode: 503, RequestID: 1", Code::CloudUnavailable),
            ("Error creating openstack_networking_network_v2: Internal Server Error", Code::CloudUnavailable),
            ("read tcp: connection reset by peer", Code::Network),
            ("invalid character 'x' looking for beginning of value", Code::Engine),
            ("volume of 500 GB in subnet-503", Code::Engine),
        ] {
            assert_eq!(Code::classify(text), code, "{text}");
        }
    }

    #[test]
    fn the_log_and_the_refusal_survive_a_context_and_reach_the_report() {
        let failure = Coded { log: Some("/logs/a.log".into()), ..Coded::new(Code::Engine, "quota") };
        let told = Coded::from(&anyhow::Error::from(failure).context("can't apply"));
        assert_eq!(told.message, "can't apply: quota");
        let message = "can't apply: quota\nFull log: /logs/a.log";
        assert_eq!(json!(told), json!({"code": "engine", "message": message, "log": "/logs/a.log"}));

        let refusal = Coded::from(Refusal::ZoneInUse { zone: "a".into(), node: "n".into() });
        let told = Coded::from(&anyhow::Error::from(refusal).context("can't place"));
        assert_eq!(json!(told)["refusal"], json!({"kind": "zone_in_use", "zone": "a", "node": "n"}));
    }

    #[test]
    fn a_server_that_the_plugin_cannot_read_gets_the_step_for_its_status() {
        for (status, step) in [
            ("RESIZE", "resize confirm 1-a`"),
            ("SOFT_DELETED", "restore 1-a`"),
            ("PAUSED", "unpause 1-a`"),
            ("HARD_REBOOT", "Wait until"),
        ] {
            let said = advice(&format!("Invalid power_state for instance 1-a: {status}")).unwrap();
            assert!(said.contains(step), "{said}");
        }
        assert_eq!(advice("Resource not found\nwith openstack_networking_port_v2.node"), None);
    }

    #[test]
    fn a_lasting_error_beside_a_transient_one_is_not_retried() {
        assert!(!Code::classify("Throttling\nUnauthorizedOperation").is_transient());
    }
}
