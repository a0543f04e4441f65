//! What tor says, with a zero byte after the answer to each command.

#![no_main]

use libfuzzer_sys::fuzz_target;
use onionbraid::control::{Follower, Login, Session};
use onionbraid::directory::NetworkKind;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

fuzz_target!(|data: &[u8]| {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let (ours, theirs) = tokio::io::duplex(4096);
        let (sender, mut tor_events) = tokio::sync::mpsc::channel(1);
        let login = Login {
            stream: Box::new(ours),
            endpoint: String::new(),
            version: String::new(),
            remote_host: None,
        };
        let (session, client) = Session::new(login, sender.clone());
        let mut follower = Follower::new(NetworkKind::Public);
        let tor = async {
            let mut theirs = BufReader::new(theirs);
            for answer in data.split(|byte| *byte == 0) {
                _ = theirs.read_line(&mut String::new()).await;
                _ = theirs.write_all(answer).await;
            }
            drop(theirs);
            std::future::pending::<()>().await;
        };
        tokio::select! {
            biased;
            _ = session.run() => {}
            _ = follower.run(&client, &sender) => {}
            () = tor => {}
            () = async { while tor_events.recv().await.is_some() {} } => {}
        }
    });
});
