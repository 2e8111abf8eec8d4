//! The settings that join a read location to its coordinator.

use std::time::Duration;

use syncline_link::{FollowConfig, Listing, ListingError};
use syncline_resume::Records;
use url::Url;

use super::{SECOND, SettingError, Settings, guard};
use crate::read_locations::LocationList;

const MAX_STALE: Duration = Duration::from_mins(15);
/// A relay takes this long to find that its coordinator is silent.
const LEAST_MAX_STALE: Duration = Duration::from_secs(5);

impl Settings {
    pub(crate) fn read_locations(&self) -> Result<LocationList, SettingError> {
        const NAME: &str = "SYNCLINE_READ_LOCATIONS";
        let listings = self.variables.list::<Listing>(NAME)?;
        for (at, name) in listings.iter().map(Listing::name).enumerate() {
            if listings[..at].iter().any(|earlier| earlier.name() == name) {
                return Err(SettingError::new(NAME, format!("lists `{name}` twice")));
            }
        }
        match self.variables.text("SYNCLINE_READ_LOCATIONS_FILE") {
            Some(path) if listings.is_empty() => Ok(LocationList::File(path.into())),
            Some(_) => {
                Err(SettingError::new(NAME, format!("and {NAME}_FILE are both set; keep one")))
            }
            None => Ok(LocationList::Fixed(listings)),
        }
    }

    pub(crate) fn relay(&self, records: Records) -> Result<FollowConfig, SettingError> {
        const URL: &str = "SYNCLINE_HOME_URL";
        const NAME: &str = "SYNCLINE_LOCATION_NAME";
        const KEY: &str = "SYNCLINE_LOCATION_KEY";
        const LIMIT: &str = "SYNCLINE_MAX_STALE_SECONDS";
        let variables = &self.variables;
        let urls = variables.list::<Url>(URL).unwrap_or_default();
        if urls.is_empty() || urls.iter().any(|url| !matches!(url.scheme(), "http" | "https")) {
            let problem = "must be the cluster's URL in its home location, such as \
                https://sync.example.com, or list its coordinators' URLs with a comma between";
            return Err(SettingError::new(URL, problem));
        }
        let guard = guard::read(variables)?;
        if let Some(guard) = &guard {
            let allowed = urls.iter().try_for_each(|url| guard.check_url(url));
            allowed.map_err(|why| SettingError::new(URL, format!("cannot be used: {why}")))?;
        }
        let [name, key] = [NAME, KEY].map(|name| variables.text(name).unwrap_or_default());
        let listing = Listing::new(name, key).map_err(|why| {
            let variable = if why == ListingError::Key { KEY } else { NAME };
            SettingError::new(variable, format!("cannot be used: {why}"))
        })?;
        let max_stale = variables.duration(LIMIT, SECOND)?.unwrap_or(MAX_STALE);
        if max_stale < LEAST_MAX_STALE {
            return Err(SettingError::new(LIMIT, "must be at least 5"));
        }
        let mut config = FollowConfig::new(urls, String::new(), self.data_dir.clone());
        (config.has_standby, config.replica) =
            (config.coordinator_urls.len() > 1, self.replica.clone());
        Ok(config.for_relay(listing, max_stale, guard, records))
    }
}
