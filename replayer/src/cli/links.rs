//! `--link`: which of a config's links a command is about.

#[derive(clap::Args)]
pub(super) struct LinkChoice {
    /// Only this link of the config
    #[arg(long = "link", value_name = "SOURCE:TARGET")]
    pub names: Vec<String>,
}
