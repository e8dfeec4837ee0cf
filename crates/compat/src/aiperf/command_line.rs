//! The command line that the summary stores. It is built from the parsed flags, so that no way of
//! spelling one can carry a secret into it.

use clap::parser::ValueSource;
use clap::{ArgMatches, Command};

const REDACTED: &str = "<redacted>";

/// A `--config` file is given as the flags that it stands for.
pub fn without_secrets(command: &Command, matches: &ArgMatches) -> String {
    let mut words = vec!["tokendyno profile".to_owned()];
    for flag in command.get_arguments().filter(|flag| flag.get_id() != "config") {
        let (id, Some(name)) = (flag.get_id().as_str(), flag.get_long()) else { continue };
        if matches.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        for values in matches.get_raw_occurrences(id).into_iter().flatten() {
            let values = values.filter(|_| flag.get_action().takes_values()).map(|value| {
                let value = value.to_string_lossy();
                let shown = if is_secret(id, &value) { REDACTED } else { &value };
                (shown.starts_with('-'), shlex::try_quote(shown).unwrap_or_default().into_owned())
            });
            let mut written = format!("--{name}");
            for (looks_like_flag, value) in values {
                written.push(if looks_like_flag || flag.is_require_equals_set() {
                    '='
                } else {
                    ' '
                });
                written += &value;
            }
            words.push(written);
        }
    }
    words.join(" ")
}

fn is_secret(id: &str, value: &str) -> bool {
    match id {
        "api_key" | "header" => true,
        // A URL with a query or a login is refused, but a path may have a query.
        "endpoint" => value.contains('?'),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use super::super::Flags;

    fn stored(line: &str) -> String {
        let words = shlex::split(line).unwrap().into_iter().map(OsString::from);
        Flags::read(&Vec::from_iter(words)).unwrap().command_line
    }

    #[test]
    fn it_gives_the_same_flags_when_it_is_run_again() {
        let line = stored("-m 'a $b' c --streaming --dry-run -u http://localhost:1");
        let flags = "--dry-run --url http://localhost:1 --streaming=true --model 'a $b' c";
        assert_eq!(line, format!("tokendyno profile {flags}"));
        assert_eq!(stored(flags), line);
        let flags = "--model m --profile-export-prefix=-x --label 'a=1' --label 'b=2'";
        assert_eq!(stored(flags), format!("tokendyno profile {flags}"));
    }

    #[test]
    fn no_spelling_of_a_secret_is_kept() {
        for flags in [
            "--api-key hush1 --api-key=-hush2",
            "-HA:hush --header B:hush C:hush -H=D:hush",
            "--custom-endpoint /v1/chat?key=hush",
        ] {
            let line = stored(&format!("--model m {flags}"));
            assert!(line.contains("<redacted>") && !line.contains("hush"), "{line}");
        }
    }
}
