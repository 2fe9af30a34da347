use secrecy::ExposeSecret;

use super::*;

const SERVICES: &str = "\u{feff}# ours\r\n[swh2]\r\nhost=wrong\r\n\r\n[swh]\r\nhost=own\r\nport=6000\r\nport=1\r\n\
                        [broken]\r\nhunter2\r\n";
const PASSWORDS: &str = "# comment\nshort:line\ndb:5433:*:me:other-port\ndb:*:swh:me:a\\:b\\\\\r\n\
                         localhost:*:*:*:local\n\\:\\:1:*:*:*:six\n";

/// Paths, modes and texts.
const FILES: &[(&str, u32, &str)] = &[
    ("/home/me/.pg_service.conf", 0o644, SERVICES),
    ("/etc/postgresql-common/pg_service.conf", 0o644, "[swh]\nhost=hidden\n[shared]\nhost=system\npassword=p=q\n"),
    ("/opt/pg_service.conf", 0o644, "[swh]\nhost=opt\n"),
    ("/home/me/.pgpass", 0o600, PASSWORDS),
    ("/open", 0o640, "*:*:*:*:open"),
    ("/private", 0o400, "*:*:*:*:private"),
    ("/var/run/postgresql", 0o755, ""),
    ("/ca.pem", 0o644, ""),
    ("/home/careful/.postgresql/root.crt", 0o644, ""),
];

/// Variables, as `NAME=value` words.
struct Invented(&'static str);

impl Environment for Invented {
    fn variable(&self, name: &str) -> Option<String> {
        self.0.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('=')).map(String::from)
    }

    fn home(&self) -> Option<PathBuf> {
        Some(self.variable("HOME").unwrap_or("/home/me".into()).into())
    }

    fn user(&self) -> Option<String> {
        Some("me".into())
    }

    fn mode(&self, path: &Path) -> Option<u32> {
        FILES.iter().find(|file| path == file.0).map(|file| file.1)
    }

    fn text(&self, path: &Path) -> Option<String> {
        FILES.iter().find(|file| path == file.0).map(|file| file.2.into())
    }
}

fn resolved(text: &str, variables: &'static str) -> Result<Destination, String> {
    resolve(&Conninfo::parse(text)?, &Invented(variables))
}

#[test]
fn the_string_wins_over_its_service_and_that_over_variables() {
    for (text, variables, expected) in [
        ("", "", "me:local@/var/run/postgresql:5432/me"),
        ("", "PGHOST=h PGPORT=7 PGUSER=u PGPASSWORD=p PGDATABASE=d", "u:p@h:7/d"),
        ("host=given password=own", "PGHOST=h PGUSER=u PGPASSWORD=p", "u:own@given:5432/u"),
        ("host=''", "PGHOST=h", "me:local@/var/run/postgresql:5432/me"),
        ("service=swh", "PGHOST=h PGDATABASE=d", "me:@own:6000/d"),
        ("port=9", "PGSERVICE=swh", "me:@own:9/me"),
        ("service=shared", "PGSERVICE=swh", "me:p=q@system:5432/me"),
        ("service=swh", "PGSERVICEFILE=/opt/pg_service.conf", "me:@opt:5432/me"),
        ("service=swh", "HOME=/nowhere PGSYSCONFDIR=/opt", "me:@opt:5432/me"),
        ("postgresql://db,db:5433,[::1]/swh", "", r"me:a:b\@db:5432/swh me:other-port@db:5433/swh me:six@::1:5432/swh"),
        ("host=a,/run/pg port=7", "", "me:@a:7/me me:@/run/pg:7/me"),
        ("hostaddr=::1", "", "me:six@::1:5432/me"),
        ("host=db passfile=/private", "PGPASSFILE=/open", "me:private@db:5432/me"),
        ("host=db", "PGPASSFILE=/open", "me:@db:5432/me"),
    ] {
        let Destination { servers, common, .. } = resolved(text, variables).unwrap();
        let (user, dbname) = (common.get_user().unwrap(), common.get_dbname().unwrap());
        let shown = servers.iter().map(|Server { host, port, password, .. }| {
            let password = password.as_ref().map_or("", |password| password.expose_secret());
            format!("{user}:{password}@{host}:{port}/{dbname}")
        });
        assert_eq!(shown.collect::<Vec<_>>().join(" "), expected, "{text} with {variables}");
    }
}

#[test]
fn a_root_certificate_is_used_in_any_mode_if_it_exists() {
    let file = |path: &str| Roots::File(path.into());
    for (text, variables, mode, roots) in [
        ("", "", Mode::Prefer, Roots::None),
        ("", "PGSSLMODE=allow", Mode::Allow, Roots::None),
        ("requiressl=1", "", Mode::Require, Roots::None),
        ("sslmode=require sslrootcert=/absent", "", Mode::Require, Roots::None),
        ("sslmode=require", "HOME=/home/careful", Mode::Require, file("/home/careful/.postgresql/root.crt")),
        ("sslmode=verify-ca", "PGSSLROOTCERT=/ca.pem", Mode::VerifyCa, file("/ca.pem")),
        ("sslrootcert=system", "", Mode::VerifyFull, Roots::System),
    ] {
        let tls = resolved(text, variables).unwrap().tls;
        assert_eq!((tls.mode, tls.roots), (mode, roots), "{text} with {variables}");
    }
}

#[test]
fn timeouts_are_finite_unless_turned_off() {
    let timeouts = |text| {
        let common = resolved(text, "").unwrap().common;
        (common.get_connect_timeout().map(Duration::as_secs), common.get_tcp_user_timeout().map(Duration::as_millis))
    };
    assert_eq!(timeouts(""), (Some(10), Some(60_000)));
    assert_eq!(timeouts("connect_timeout=3 tcp_user_timeout=1500"), (Some(3), Some(1500)));
    assert_eq!(timeouts("connect_timeout=-1 tcp_user_timeout=0"), (None, None));
}

#[test]
fn problems_name_the_keyword_or_the_file() {
    for (text, variables, expected) in [
        ("service=absent", "", "`absent` is in no readable file of /home/me/.pg_service.conf, /etc/"),
        ("service=broken", "", "/home/me/.pg_service.conf, line 10: expected keyword=value"),
        ("host=a,b,c port=1,2", "", "different numbers"),
        ("host=a,b hostaddr=::1", "", "different numbers"),
        ("port=hunter2", "", "`port` takes numbers"),
        ("", "PGSSLMODE=hunter2", "`sslmode` takes one of disable, allow"),
        ("sslmode=verify-full", "", "no file at `sslrootcert`"),
        ("sslmode=require sslrootcert=system", "", "needs `sslmode=verify-full`"),
        ("gssencmode=require", "", "`gssencmode` is not supported"),
    ] {
        let problem = resolved(text, variables).err().unwrap();
        assert!(problem.contains(expected) && !problem.contains("hunter2"), "{text}: {problem}");
    }
}
