//! What EC2 has, asked for with curl: the SDK takes longer to start than a kill takes.

use std::collections::BTreeSet;
use std::process::Command;

use regex::Regex;

use crate::support::testbed::Moto;

/// Each request, and how the ids begin that are taken from its answer.
const KINDS: [(&str, &str); 11] = [
    ("DescribeVpcs", "vpc"),
    ("DescribeSubnets", "subnet"),
    ("DescribeInternetGateways", "igw"),
    ("DescribeRouteTables", "rtb"),
    ("DescribeSecurityGroups&Filter.1.Name=group-name&Filter.1.Value.1=demo-*", "sg"),
    ("DescribeKeyPairs", "key"),
    ("DescribeNetworkInterfaces", "eni"),
    ("DescribeAddresses", "eipalloc"),
    ("DescribeAddresses", "eipassoc"),
    ("DescribeVolumes", "vol"),
    ("DescribeInstances&Filter.1.Name=instance-state-name&Filter.1.Value.1=running&Filter.1.Value.2=stopped", "i"),
];

pub struct Cloud {
    pub moto: Moto,
    /// The default VPC and what it has.
    native: BTreeSet<String>,
}

impl Cloud {
    pub fn start() -> Self {
        let empty = Self { moto: Moto::start(), native: BTreeSet::new() };
        Self { native: empty.ids(), ..empty }
    }

    /// Of all that was made, whatever its tags.
    pub fn ids(&self) -> BTreeSet<String> {
        let all = KINDS.into_iter().flat_map(|(action, start)| self.ask(action, start));
        all.filter(|id| !self.native.contains(id)).collect()
    }

    /// Whether [`ids`](Self::ids) would have this one if it existed.
    pub fn lists(id: &str) -> bool {
        id.split_once('-').is_some_and(|(start, _)| KINDS.iter().any(|(_, own)| *own == start))
    }

    fn ask(&self, action: &str, start: &str) -> Vec<String> {
        let mut curl = Command::new("curl");
        curl.args(["-fsS", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:ec2", "--user", "test:test", "--data"]);
        let output =
            curl.arg(format!("Version=2016-11-15&Action={action}")).arg(self.moto.endpoint()).output().unwrap();
        assert!(output.status.success(), "{action}: {}", String::from_utf8_lossy(&output.stderr));
        let (pattern, answer) =
            (Regex::new(&format!(">({start}-[0-9a-f]+)<")).unwrap(), String::from_utf8(output.stdout).unwrap());
        pattern.captures_iter(&answer).map(|found| found[1].to_owned()).collect()
    }
}
