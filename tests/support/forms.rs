//! Sends the dashboard's forms.

use super::{Ask, Herd, Reply, TOKEN};

fn hidden<'a>(page: &'a str, field: &str) -> Option<&'a str> {
    page.split(&format!("type=\"hidden\" name=\"{field}\" value=\"")).nth(1)?.split('"').next()
}

impl Herd {
    /// Sends the hidden fields of `page`, and `more`.
    pub fn submit(&self, path: &str, page: &str, more: &[(&str, &str)]) -> Reply {
        let fields = ["csrf", "confirmed", "size"].into_iter();
        let form: Vec<_> =
            fields.filter_map(|field| Some((field, hidden(page, field)?))).chain(more.to_vec()).collect();
        self.anonymous("POST", path).bearer_auth(TOKEN).form(&form).reply()
    }
}
