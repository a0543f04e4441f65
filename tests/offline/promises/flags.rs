//! Every subcommand and flag, with its short form, its abbreviations, its variable and its default.
//!
//! No command gets as far as running here. `commands.rs`, `daemon_options.rs` and `backend.rs` show that the flags take effect.

use crate::support::daemon::Install;

#[derive(Clone, Copy)]
struct Flag {
    long: &'static str,
    short: Option<char>,
    takes_value: bool,
    variable: Option<&'static str>,
    default: Option<&'static str>,
}

const fn option(long: &'static str) -> Flag {
    Flag { long, short: None, takes_value: true, variable: None, default: None }
}

const fn switch(long: &'static str) -> Flag {
    Flag { takes_value: false, ..option(long) }
}

impl Flag {
    const fn short(self, letter: char) -> Self {
        Self { short: Some(letter), ..self }
    }

    const fn variable(self, name: &'static str) -> Self {
        Self { variable: Some(name), ..self }
    }

    const fn default(self, value: &'static str) -> Self {
        Self { default: Some(value), ..self }
    }
}

const CONFIG: &[Flag] = &[option("config").short('c').variable("ONIONBALANCE_CONFIG").default("config.yaml")];

const REACHING_TOR: &[Flag] = &[
    option("socket").short('s').variable("ONIONBALANCE_TOR_CONTROL_SOCKET").default("/var/run/tor/control"),
    option("ip").short('i').default("127.0.0.1"),
    option("port").short('p').default("9051"),
    option("tor-password-file").variable("ONIONBRAID_TOR_PASSWORD_FILE"),
    option("tor-cookie-file").variable("ONIONBRAID_TOR_COOKIE_FILE"),
    switch("is-testnet"),
    switch("spawn-tor"),
    option("torrc"),
    option("tor-data").variable("ONIONBRAID_TOR_DATA"),
];

const LOGGING: &[Flag] = &[
    option("verbosity").short('v').variable("ONIONBALANCE_LOG_LEVEL").default("info"),
    option("log-format").variable("ONIONBRAID_LOG_FORMAT").default("text"),
];

const DAEMON: &[Flag] = &[
    option("listen").variable("ONIONBRAID_LISTEN"),
    option("hs-version"),
    option("name"),
    option("namespace"),
    option("key").default("/run/onionbalance/key/privateKeyFile"),
    option("status-configmap"),
    switch("dry-run"),
    option("bad-config-exit").default("1"),
];

/// `-n`, `-s` and `-v` have no long form. `commands.rs` uses them.
const INIT: &[Flag] = &[
    option("key"),
    option("tag").short('t').default("node"),
    option("output").default("config"),
    option("service-virtual-port").default("80"),
    option("service-target").default("127.0.0.1:80"),
    switch("no-interactive"),
    option("password").short('p'),
    option("hs-version"),
    option("discover"),
    option("join-secret"),
];

const BACKEND: &[Flag] = &[
    option("frontend"),
    option("port"),
    option("tor-data").variable("ONIONBRAID_TOR_DATA"),
    option("torrc"),
    option("join-listen"),
    option("join-secret-file"),
    option("leave-timeout").default("110s"),
    option("leave-grace").default("15s"),
    option("listen"),
];

const CONTROLLER: &[Flag] = &[
    option("namespace").variable("ONIONBRAID_NAMESPACE"),
    option("backend-image").variable("ONIONBRAID_BACKEND_IMAGE"),
    option("backend-template"),
    option("backend-torrc"),
    option("initial-backends").default("2"),
    option("owner"),
    option("identity").variable("ONIONBRAID_IDENTITY"),
    option("allow-namespace"),
    option("max-services"),
    option("max-services-per-namespace"),
    option("max-keys-per-namespace"),
    option("listen").variable("ONIONBRAID_LISTEN").default("[::]:9036"),
];

const STATUS_SOCKET: &[Flag] = &[option("status-socket").variable("ONIONBALANCE_STATUS_SOCKET_LOCATION")];

const TIMEOUT: &[Flag] = &[option("timeout").default("10m")];

const OVERRIDING: &[Flag] = &[switch("undo"), switch("wait")];

const ON_A_BACKEND: &[Flag] = &[option("service"), switch("force")];

const CLIENT_KEY: &[Flag] = &[option("address"), option("output").default(".")];

const DELEGATE: &[Flag] = &[
    option("key"),
    option("days"),
    option("output"),
    option("periods"),
    option("period-minutes").default("1440"),
    option("period-offset"),
];

struct Command {
    /// The daemon has none.
    name: Option<&'static str>,
    flags: Vec<Flag>,
}

fn commands() -> Vec<Command> {
    let command = |name, groups: &[&[Flag]]| Command { name, flags: groups.concat() };
    vec![
        command(None, &[CONFIG, REACHING_TOR, LOGGING, DAEMON]),
        command(Some("init"), &[INIT]),
        command(Some("check"), &[CONFIG, REACHING_TOR, &[switch("live"), switch("strict")]]),
        command(Some("backend"), &[LOGGING, BACKEND]),
        command(Some("controller"), &[REACHING_TOR, LOGGING, CONTROLLER]),
        command(Some("status"), &[CONFIG, STATUS_SOCKET, &[switch("json"), switch("watch")]]),
        command(Some("drain"), &[CONFIG, STATUS_SOCKET, TIMEOUT, OVERRIDING, ON_A_BACKEND]),
        command(Some("undrain"), &[CONFIG, STATUS_SOCKET, TIMEOUT, OVERRIDING, ON_A_BACKEND]),
        command(Some("weight"), &[CONFIG, STATUS_SOCKET, TIMEOUT, OVERRIDING, ON_A_BACKEND]),
        command(Some("withdraw"), &[CONFIG, STATUS_SOCKET, TIMEOUT, OVERRIDING]),
        command(Some("wait"), &[CONFIG, STATUS_SOCKET, TIMEOUT, &[option("service")]]),
        command(Some("client-key"), &[CONFIG, CLIENT_KEY]),
        command(Some("delegate"), &[DELEGATE]),
        command(Some("completions"), &[]),
        command(Some("man"), &[]),
    ]
}

impl Command {
    fn shown(&self, argument: &str) -> String {
        format!("`onionbraid {}{argument}`", self.name.map(|name| format!("{name} ")).unwrap_or_default())
    }

    #[track_caller]
    fn succeed(&self, install: &Install, argument: &str) -> String {
        let (code, output) = install.run(&Vec::from_iter(self.name.into_iter().chain([argument])));
        assert_eq!(code, 0, "{} fails: {output}", self.shown(argument));
        output
    }

    /// The complaint about an option that lacks its value, or a switch that has one. It names the flag that was meant.
    fn misuse(&self, install: &Install, flag: &Flag, spelling: &str) -> String {
        let argument = if flag.takes_value { spelling.to_owned() } else { format!("{spelling}=x") };
        let (_, output) = install.run(&Vec::from_iter(self.name.into_iter().chain([argument.as_str()])));
        output.lines().next().unwrap_or_default().to_owned()
    }

    /// As in Python's argparse, the start of a flag stands for it unless another flag starts in the same way.
    fn abbreviations(&self, flag: &Flag) -> Vec<String> {
        let all = self.flags.iter().map(|other| other.long).chain(["help", "version"]);
        let is_unambiguous = |start: &&str| all.clone().filter(|long| long.starts_with(start)).count() == 1;
        let starts = (1..flag.long.len()).map(|length| &flag.long[..length]);
        starts.filter(is_unambiguous).map(|start| format!("--{start}")).collect()
    }
}

/// What `--help` says of one flag, on one line.
pub fn help_on(help: &str, long: &str) -> String {
    let wanted = format!("--{long}");
    let starts_an_entry = |line: &str| line.trim_start().starts_with('-');
    let is_wanted =
        |line: &str| starts_an_entry(line) && line.split_whitespace().take(2).any(|word| word == wanted);
    let mut lines = help.lines().skip_while(|line| !is_wanted(line));
    let first = lines.next();
    let entry = first.into_iter().chain(lines.take_while(|line| !starts_an_entry(line)));
    entry.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

#[test]
fn every_command_has_its_help_and_the_version() {
    let install = Install::empty();
    for command in commands() {
        for argument in ["-h", "--help"] {
            assert!(command.succeed(&install, argument).contains("Usage:"), "{}", command.shown(argument));
        }
        for argument in ["-V", "--version"] {
            let output = command.succeed(&install, argument);
            assert!(output.starts_with("onionbraid"), "{} prints {output}", command.shown(argument));
        }
    }
}

/// If a new flag makes an abbreviation ambiguous, give the older flag that abbreviation as an alias.
#[test]
fn every_flag_is_taken_in_full_in_short_and_abbreviated() {
    let install = Install::empty();
    let mut broken = Vec::new();
    for command in commands() {
        for flag in &command.flags {
            let long = format!("--{}", flag.long);
            let complaint = command.misuse(&install, flag, &long);
            let expected = if flag.takes_value { "a value is required" } else { "unexpected value" };
            if !complaint.contains(expected) {
                broken.push(format!("{} is gone or has changed: {complaint}", command.shown(&long)));
                continue;
            }
            let short = flag.short.map(|letter| format!("-{letter}"));
            for spelling in command.abbreviations(flag).into_iter().chain(short) {
                if command.misuse(&install, flag, &spelling) != complaint {
                    broken.push(format!("{} no longer means {long}", command.shown(&spelling)));
                }
            }
        }
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}

#[test]
fn tor_controllers_two_flags_are_taken_with_one_dash() {
    let install = Install::empty();
    for flag in ["name", "namespace"] {
        for spelling in [format!("-{flag} NOT_A_NAME"), format!("-{flag}=NOT_A_NAME")] {
            let (_, output) = install.run(&Vec::from_iter(spelling.split(' ')));
            assert!(output.contains(&format!("'NOT_A_NAME' for '--{flag} ")), "`{spelling}`: {output}");
        }
    }
}

/// Some defaults are places on the host, which no test may touch. For those, the help is the only witness.
#[test]
fn the_help_gives_every_default_and_variable() {
    let install = Install::empty();
    let mut broken = Vec::new();
    for command in commands() {
        let help = command.succeed(&install, "--help");
        for flag in &command.flags {
            let entry = help_on(&help, flag.long);
            let default = flag.default.map(|value| format!("[default: {value}]"));
            let variable = flag.variable.map(|name| format!("[env: {name}]"));
            for promised in default.into_iter().chain(variable) {
                if !entry.replace("=]", "]").contains(&promised) {
                    let shown = command.shown(&format!("--{}", flag.long));
                    broken.push(format!("{shown} has lost {promised}: {entry}"));
                }
            }
        }
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}
