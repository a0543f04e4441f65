//! Stands for `lending` in a build without Kubernetes, where there is no Secret to lend from.

use std::convert::Infallible;
use std::net::IpAddr;

#[derive(Clone)]
pub enum Lender {}

impl Lender {
    pub fn trouble(&self) -> Option<String> {
        match *self {}
    }

    pub async fn serve<R, A>(&mut self, _: IpAddr, _: &R, _: &A) -> Infallible {
        match *self {}
    }
}
