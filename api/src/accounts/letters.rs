//! The mail about accounts. It holds no text that a stranger chose.

use syncline_model::Secret;

use crate::Api;
use crate::mail::Letter;

const IF_NOT_YOU: &str = "If this was not you, ignore this message.";

pub fn confirmation(api: &Api, code: &Secret) -> Letter {
    let (url, code) = (&api.config.public_url, code.expose());
    Letter {
        subject: "Confirm your address for Syncline".into(),
        body: format!(
            "Your code, which works for a day:\n\n  {code}\n\n\
             Give it to `syncline confirm`, or post it as `token`, with your `password`, to\n\
             {url}/v1/confirm\n\n{IF_NOT_YOU}"
        ),
    }
}

pub fn already_signed_up(api: &Api) -> Letter {
    let url = &api.config.public_url;
    Letter {
        subject: "You already have a Syncline account".into(),
        body: format!(
            "Someone tried to sign up with this address. Sign in with `syncline login`, or ask \
             for a new password at\n{url}/v1/password-reset\n\n{IF_NOT_YOU}"
        ),
    }
}

pub fn reset(api: &Api, code: &Secret) -> Letter {
    let (url, code) = (&api.config.public_url, code.expose());
    Letter {
        subject: "Set a new Syncline password".into(),
        body: format!(
            "Your code, which works for an hour:\n\n  {code}\n\n\
             Post it as `token`, with a new `password`, to\n\
             {url}/v1/password-reset/complete\n\n{IF_NOT_YOU}"
        ),
    }
}

pub fn no_account(api: &Api) -> Letter {
    let url = &api.config.public_url;
    Letter {
        subject: "This address has no Syncline account".into(),
        body: format!(
            "Someone asked for a new password at {url}, but this address has no account there. \
             Try another address, or run `syncline signup`.\n\n{IF_NOT_YOU}"
        ),
    }
}
