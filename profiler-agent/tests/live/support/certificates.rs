//! Certificates from openssl, each a pair of files `NAME.crt` and `NAME.key`.

use std::path::Path;
use std::process::Command;

use super::run;

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

fn openssl(folder: &Path, words: &str) {
    run(Command::new("openssl")
        .args(words.split_whitespace())
        .current_dir(folder));
}

pub fn authority(folder: &Path, name: &str) {
    let files = format!("-keyout {name}.key -out {name}.crt");
    openssl(
        folder,
        &format!("req -x509 {NEW_KEY} -subj /CN={name} {files}"),
    );
}

/// For a server or a client, under the names `profiler` and `127.0.0.1`.
pub fn issue(folder: &Path, authority: &str, name: &str, days: u32) {
    let request = format!(
        "req {NEW_KEY} -subj /CN={name} -addext subjectAltName=DNS:profiler,IP:127.0.0.1 \
         -keyout {name}.key -out {name}.csr"
    );
    openssl(folder, &request);
    let sign = format!(
        "x509 -req -in {name}.csr -copy_extensions copy -CA {authority}.crt -CAkey {authority}.key \
         -days {days} -out {name}.crt"
    );
    openssl(folder, &sign);
}
