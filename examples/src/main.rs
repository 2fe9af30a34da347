use std::process::ExitCode;

fn main() -> ExitCode {
    replay::run(replay_example::register(replay::registry()))
}
