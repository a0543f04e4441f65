//! Whether `backend --torrc` reads a file as tor does.

use std::fs;
use std::process::Command;

use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::Network;

const OWN_SERVICE: &str = "HiddenServiceDir own\nHiddenServicePort 80 127.0.0.1:8080\n";

/// In each, `@` stands for an option that the backend must refuse, if tor takes it for one.
const SPELLINGS: &[&str] = &[
    "@ 81\n",
    " \t\x0b@\t\"81\" # a comment",
    "+@ 81\n",
    "@\\\n81\n",
    "@ \\\n# a comment\n 81\n",
    "# @ 81\n",
    "# a comment \\\n@ 81\n",
    "ContactInfo a # a comment \\\n@ 81\n",
    "ContactInfo a \\\n@ 81\n",
    "ContactInfo a \\ \n@ 81\n",
    "ContactInfo a \\\n\n@ 81\n",
    "ContactInfo a \\\nb\n@ 81\n",
    "ContactInfo a \\\nb # a comment\n@ 81\n",
    "ContactInfo a \\\n\"b\" # a comment\n@ 81\n",
    "ContactInfo \"a # b\" # a comment \\\n@ 81\n",
    "ContactInfo \"a\\n@ 81\"\n",
    "%include port\n",
    "%include \"port\" # a comment\n",
    "%include \\\npo\\\nrt\n",
    "%include folder\n",
    "%include f?lder/*\n",
    "%include fold*\n",
    "%include folder/*.none\n",
    "%include harmless\n",
    "%include harmless/*\n",
    "%include harmless/open-ended\n@ 81\n",
    "%include harmless/open-ended\nNumEntryGuards 3\n",
    "/HiddenServiceMaxStreams\n",
    "/@\n",
    "HiddenServiceMaxStreams 9\n",
    "HiddenServiceDirGroupReadable 0\n",
    "hiddenserviced other\nHiddenServicePort 80\n",
];

pub fn a_line_is_refused_if_tor_would_change_the_service_for_it_and_else_means_the_same(network: &Network) {
    let frontend = KeyFile::new(KeyFormat::Pem).address.to_string();
    for name in ["HiddenServicePort", "hIDDENsERVICEpORT", "HiddenServicePor"] {
        let install = Install::empty();
        for file in ["port", "folder/port", "harmless/.hidden"] {
            install.write(file, &format!("{name} 81\n"));
        }
        install.write("harmless/deeper/guards", "NumDirectoryGuards 2\n");
        install.write("harmless/open-ended", "ContactInfo a \\\n");
        // With `--dump-config`, tor only reads its settings.
        let as_tor_reads = |settings: &str| {
            install.write("whole", &format!("{}{OWN_SERVICE}{settings}", network.torrc()));
            let mut tor = Command::new("tor");
            tor.args(["--quiet", "--defaults-torrc", "/dev/null", "-f", "whole", "--dump-config", "short"]);
            let output = tor.current_dir(install.path("")).output().unwrap();
            assert!(output.status.success(), "tor refuses {settings:?}");
            String::from_utf8(output.stdout).unwrap()
        };
        for spelling in SPELLINGS {
            let settings = spelling.replace('@', name);
            let meaning = as_tor_reads(&settings);
            let is_of_service = |line: &&str| {
                ["HiddenServiceDir ", "HiddenServicePort "].iter().any(|it| line.starts_with(it))
            };
            let is_harmless = meaning.lines().filter(is_of_service).eq(OWN_SERVICE.lines());

            install.write("extra", &settings);
            let mut backend = install.command();
            backend.env("PATH", "/nonexistent");
            backend.args(["backend", "--torrc", "extra", "--port", "80", "--frontend", &frontend]);
            let log = String::from_utf8(backend.output().unwrap().stderr).unwrap();
            assert_eq!(!log.contains("cannot use the torrc"), is_harmless, "{settings:?}: {log}\n{meaning}");
            if is_harmless {
                let written = fs::read_to_string(install.path("tor-data/torrc-backend")).unwrap();
                assert_eq!(as_tor_reads(written.split_once("\n\n").unwrap().1), meaning, "{settings:?}");
            }
        }
    }
}
