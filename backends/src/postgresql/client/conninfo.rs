//! libpq's connection strings, in their two forms. No error quotes the string, as any part may be a piece of a password.

use std::collections::BTreeMap;
use std::fmt;

use percent_encoding::percent_decode_str;
use replay_common::settings::nearest;

/// libpq's keywords, each with the variable that gives its default.
pub(super) const KEYWORDS: &[(&str, Option<&str>)] = &[
    ("service", Some("PGSERVICE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("port", Some("PGPORT")),
    ("dbname", Some("PGDATABASE")),
    ("user", Some("PGUSER")),
    ("password", Some("PGPASSWORD")),
    ("passfile", Some("PGPASSFILE")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("options", Some("PGOPTIONS")),
    ("application_name", Some("PGAPPNAME")),
    ("fallback_application_name", None),
    ("keepalives", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("keepalives_count", None),
    ("tcp_user_timeout", None),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("sslmode", Some("PGSSLMODE")),
    ("requiressl", Some("PGREQUIRESSL")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslpassword", None),
    ("sslsni", Some("PGSSLSNI")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    // Refused when they ask for a protection that is not implemented.
    ("gssencmode", Some("PGGSSENCMODE")),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    // Without effect.
    ("client_encoding", None),
    ("sslcompression", None),
    ("krbsrvname", None),
    ("gsslib", None),
    ("gssdelegation", None),
    ("min_protocol_version", None),
    ("max_protocol_version", None),
];

const SECRETS: [&str; 2] = ["password", "sslpassword"];

/// The keywords that are set, with their values.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Conninfo(BTreeMap<&'static str, String>);

impl Conninfo {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let mut conninfo = Self::default();
        match text.strip_prefix("postgresql://").or_else(|| text.strip_prefix("postgres://")) {
            Some(uri) => conninfo.read_uri(uri)?,
            None => conninfo.read_pairs(text)?,
        }
        Ok(conninfo)
    }

    /// An empty value asks for the built-in default.
    pub(super) fn get(&self, keyword: &str) -> Option<&str> {
        self.0.get(keyword).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(super) fn set(&mut self, keyword: &str, value: String) -> Result<(), String> {
        let mut keywords = KEYWORDS.iter().map(|(known, _)| *known);
        let Some(known) = keywords.clone().find(|known| *known == keyword) else {
            return Err(match nearest(keyword, &mut keywords) {
                Some(meant) => format!("a keyword is not one of libpq's; did you mean `{meant}`?"),
                None => "a keyword is not one of libpq's, such as host, port, dbname, user or password".to_owned(),
            });
        };
        if value.contains('\0') {
            return Err(format!("`{known}` holds a NUL character"));
        }
        self.0.insert(known, value);
        Ok(())
    }

    /// Takes from `defaults` the keywords that are not set here.
    pub(super) fn or(self, mut defaults: Self) -> Self {
        defaults.0.extend(self.0);
        defaults
    }

    fn read_pairs(&mut self, mut rest: &str) -> Result<(), String> {
        while !rest.is_empty() {
            let pair = rest.split_once('=').map(|(keyword, after)| (keyword.trim_end(), after.trim_start()));
            let Some((keyword, after)) = pair.filter(|(keyword, _)| !keyword.contains(char::is_whitespace)) else {
                return Err("expected a postgresql:// URI or `keyword=value` pairs; \
                            put a value that holds spaces in single quotes"
                    .to_owned());
            };
            let (value, after) = read_value(after)?;
            self.set(keyword, value)?;
            rest = after.trim_start();
        }
        Ok(())
    }

    /// `[user[:password]@][host][:port][,...][/dbname][?keyword=value&...]`, which no general URL parser takes.
    fn read_uri(&mut self, uri: &str) -> Result<(), String> {
        let (login, rest) = uri.split_once('@').filter(|(login, _)| !login.contains('/')).unwrap_or(("", uri));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (servers, dbname) = rest.split_once('/').unwrap_or((rest, ""));
        if servers.contains('@') || (dbname.contains('@') && (!password.is_empty() || servers.contains(':'))) {
            return Err(
                "the URI has an `@` after its host; in a password or name, write `@` as %40 and `/` as %2F".into()
            );
        }
        let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(host_and_port).collect::<Result<_, _>>()?;
        let (host, port) = (hosts.join(","), ports.join(","));
        for (keyword, value) in
            [("user", user), ("password", password), ("host", &host), ("port", &port), ("dbname", dbname)]
        {
            if !value.is_empty() {
                self.set(keyword, decode(value)?)?;
            }
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=').ok_or("a parameter of the URI has no `=`")? {
                ("ssl", "true") => self.set("sslmode", "require".to_owned())?,
                (keyword, value) => self.set(&decode(keyword)?, decode(value)?)?,
            }
        }
        Ok(())
    }
}

/// A bare or single-quoted value, and what follows it.
fn read_value(text: &str) -> Result<(String, &str), String> {
    let quoted = text.strip_prefix('\'');
    let mut chars = quoted.unwrap_or(text).chars();
    let mut value = String::new();
    loop {
        match (chars.next(), quoted.is_some()) {
            (Some('\\'), _) => value.extend(chars.next()),
            (Some('\''), true) | (None, false) => break,
            (Some(space), false) if space.is_ascii_whitespace() => break,
            (Some(other), _) => value.push(other),
            (None, true) => return Err("a quoted value has no closing quote".to_owned()),
        }
    }
    Ok((value, chars.as_str()))
}

fn host_and_port(server: &str) -> Result<(&str, &str), &'static str> {
    let Some(bracketed) = server.strip_prefix('[') else { return Ok(server.split_once(':').unwrap_or((server, ""))) };
    let (address, after) = bracketed.split_once(']').ok_or("an IPv6 address in the URI has no closing `]`")?;
    Ok((address, after.strip_prefix(':').unwrap_or(after)))
}

fn decode(text: &str) -> Result<String, &'static str> {
    percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| "a %-escape in the URI is not UTF-8")
}

/// As `keyword=value` pairs, without the secrets.
impl fmt::Display for Conninfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = KEYWORDS.iter().filter(|(keyword, _)| !SECRETS.contains(keyword)).filter_map(|(keyword, _)| {
            let value = self.get(keyword)?;
            Some(match value.contains(|c: char| c.is_whitespace() || c == '\'' || c == '\\') {
                true => format!("{keyword}='{}'", value.replace('\\', r"\\").replace('\'', r"\'")),
                false => format!("{keyword}={value}"),
            })
        });
        f.write_str(&shown.collect::<Vec<_>>().join(" "))
    }
}

impl fmt::Debug for Conninfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Conninfo({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_are_read_as_libpq_reads_them() {
        for (text, shown, password) in [
            ("", "", None),
            ("postgresql://", "", None),
            ("host = db  port=5433\ndbname=swh\n", "host=db port=5433 dbname=swh", None),
            (r"password='a \'b\' \\c' user=x\ y", "user='x y'", Some(r"a 'b' \c")),
            ("password=a=b host=one host=two", "host=two", Some("a=b")),
            ("postgres://u:p%40ss%2F?@db:1/s%20h", "host=db port=1 dbname='s h' user=u", Some("p@ss/?")),
            ("postgresql://a:1,[::1]:2,c/swh", "host=a,::1,c port=1,2, dbname=swh", None),
            ("postgresql://%2Frun%2Fpg/swh?ssl=true", "host=/run/pg dbname=swh sslmode=require", None),
            ("postgresql:///swh?host=/run/pg&password=a+b&sslpassword=c", "host=/run/pg dbname=swh", Some("a+b")),
            ("postgresql:///?service=swh&user=me@example.org", "service=swh user=me@example.org", None),
        ] {
            let conninfo = Conninfo::parse(text).unwrap();
            assert_eq!((conninfo.to_string().as_str(), conninfo.get("password")), (shown, password), "{text}");
            assert_eq!(format!("{conninfo:?}"), format!("Conninfo({shown})"));
        }
    }

    #[test]
    fn errors_quote_no_part_of_a_password() {
        for (text, advice) in [
            ("password=two hunter2", "single quotes"),
            ("password=two hunter2 host=db", "single quotes"),
            ("password=two hunter2=x", "not one of libpq's"),
            ("pasword=hunter2", "did you mean `password`"),
            ("password='hunter2", "closing quote"),
            ("mysql://u:hunter2@db/swh", "postgresql://"),
            ("postgresql://u:a@hunter2@db/swh", "%40"),
            ("postgresql://u:a@b/hunter2@db/swh", "%40"),
            ("postgresql://u:1/hunter2@db/swh", "%2F"),
            ("postgresql://u:hunter2%ff@db", "UTF-8"),
            ("postgresql://u:hunter2%00@db", "NUL"),
            ("postgresql://db?hunter2", "no `=`"),
            ("postgresql://u:hunter2@[::1/swh", "`]`"),
        ] {
            let problem = Conninfo::parse(text).unwrap_err();
            assert!(problem.contains(advice) && !problem.contains("hunter2"), "{text}: {problem}");
        }
    }
}
