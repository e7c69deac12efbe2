//! The worst moment for a crash: every request has been sent, and neither a state nor a journal has heard of any.

use super::kill::kill_with_descendants;
use crate::support::project::{Project, on_path, wait_until};

/// Runs a command until its one apply of this module has finished unheard, and then takes its computer away.
pub fn lose_apply(project: &Project, args: &str, module: &str) {
    let engine = &project.env["HULLCTL_ENGINE"];
    let (real, script) = (on_path(engine).unwrap(), format!("bin/{engine}"));
    let body = format!(
        r#"[ "$1 $(basename "$(pwd)")" = "apply {module}" ] || exec {real} "$@"
for arg; do
  shift
  case $arg in *.tfstate) cp "$arg" {{dir}}/lost-$$; arg={{dir}}/lost-$$;; esac
  set -- "$@" "$arg"
done
{real} "$@" > /dev/null
echo $? >> {{dir}}/ended
exec sleep 600"#,
        real = real.display()
    );
    project.write_script(&script, &body);
    project.write("ended", "");
    let running = project.spawn(&format!("{args} --engine {script}"));
    wait_until("the apply has ended", || {
        assert!(!running.stderr().contains("error"), "{}", running.stderr());
        !project.read("ended").is_empty()
    });
    kill_with_descendants(running.pid());
    running.wait();
    assert_eq!(project.read("ended"), "0\n");
    project.remove("home/.local/state/hullctl");
}
