//! What EC2 has, asked for with curl: the SDK takes longer to start than a kill takes.

use std::collections::BTreeSet;
use std::process::Command;

use regex::Regex;

use crate::support::testbed::Moto;

pub struct Cloud {
    pub moto: Moto,
    /// The default VPC and its subnets.
    native: BTreeSet<String>,
}

impl Cloud {
    pub fn start() -> Self {
        let empty = Self { moto: Moto::start(), native: BTreeSet::new() };
        Self { native: empty.ids(), ..empty }
    }

    /// Of every VPC, subnet and security group that was made.
    pub fn ids(&self) -> BTreeSet<String> {
        let all = [
            self.ask("DescribeVpcs", "vpcId"),
            self.ask("DescribeSubnets", "subnetId"),
            self.ask("DescribeSecurityGroups&Filter.1.Name=group-name&Filter.1.Value.1=quick-*", "groupId"),
        ];
        all.into_iter().flatten().filter(|id| !self.native.contains(id)).collect()
    }

    /// The unit and the address for which a resource was made, with a space between.
    pub fn slot(&self, id: &str) -> String {
        self.ask(&format!("DescribeTags&Filter.1.Name=resource-id&Filter.1.Value.1={id}"), "value").remove(0)
    }

    pub fn delete_security_group(&self, id: &str) {
        self.ask(&format!("DeleteSecurityGroup&GroupId={id}"), "return");
    }

    /// The text of each `element` in the answer.
    fn ask(&self, action: &str, element: &str) -> Vec<String> {
        let mut curl = Command::new("curl");
        curl.args(["-fsS", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:ec2", "--user", "test:test", "--data"]);
        let output =
            curl.arg(format!("Version=2016-11-15&Action={action}")).arg(self.moto.endpoint()).output().unwrap();
        assert!(output.status.success(), "{action}: {}", String::from_utf8_lossy(&output.stderr));
        let (pattern, answer) =
            (Regex::new(&format!("<{element}>([^<]*)<")).unwrap(), String::from_utf8(output.stdout).unwrap());
        pattern.captures_iter(&answer).map(|found| found[1].to_owned()).collect()
    }
}
