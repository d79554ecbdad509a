//! Headless Chromium, driven through WebDriver.

use std::path::Path;

use anyhow::{Context, Result};
use base64::Engine;
use http::Method;
use serde_json::{Value, json};

use crate::api::Api;
use crate::process::{Process, free_port, tool};
use crate::{items, text, until};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    api: Api,
    session: String,
    /// The browser ends with it, since they talk through a pipe.
    _driver: Process,
}

impl Browser {
    /// It keeps its files in `folder`, and can resolve no name.
    pub async fn start(folder: &Path) -> Result<Self> {
        let (port, mut command) = (free_port()?, tool("chromedriver")?);
        command.arg(format!("--port={port}")).env("TMPDIR", folder);
        let (driver, api) =
            (Process::start(command, folder.join("chromedriver.log"))?, Api::local(port)?);
        until("chromedriver", async || api.get("/status").await.ok()).await?;
        let args = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--disable-component-update",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--remote-debugging-pipe",
            "--window-size=1280,1000",
        ];
        let wanted =
            json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "ALL"}});
        let reply = api
            .call(Method::POST, "/session", &json!({"capabilities": {"alwaysMatch": wanted}}))
            .await?;
        let session = format!(
            "/session/{}",
            text(&serde_json::from_str::<Value>(&reply)?["value"]["sessionId"])
        );
        Ok(Self { api, session, _driver: driver })
    }

    pub async fn open(&self, address: &str) -> Result<()> {
        self.post("url", json!({"url": address})).await.map(drop)
    }

    pub async fn evaluate(&self, expression: &str) -> Result<Value> {
        self.post("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .await
    }

    /// Waits until the page's text passes a test, and returns it.
    pub async fn shows(&self, what: &str, passes: impl Fn(&str) -> bool) -> Result<String> {
        let words =
            async || Some(text(&self.evaluate("document.body.innerText").await.ok()?).to_owned());
        match until(what, async || words().await.filter(|words| passes(words))).await {
            Err(error) => Err(error.context(words().await.unwrap_or_default())),
            shown => shown,
        }
    }

    pub async fn press(&self, keys: &str) -> Result<()> {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.post("actions", json!({"actions": [{"type": "key", "id": "keys", "actions": Value::from_iter(strokes)}]})).await.map(drop)
    }

    /// Has the window be as wide as some screen, in CSS pixels.
    pub async fn resize(&self, width: u32) -> Result<()> {
        let metrics =
            json!({"width": width, "height": 1000, "deviceScaleFactor": 1, "mobile": width < 700});
        self.post(
            "goog/cdp/execute",
            json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": metrics}),
        )
        .await
        .map(drop)
    }

    /// Presses the mouse's button on the first element that a CSS selector finds.
    pub async fn press_on(&self, selector: &str) -> Result<()> {
        let element =
            self.post("element", json!({"using": "css selector", "value": selector})).await?;
        let to = json!({"type": "pointerMove", "origin": element, "x": 0, "y": 0});
        self.point(json!([to, {"type": "pointerDown", "button": 0}])).await
    }

    pub async fn release(&self) -> Result<()> {
        self.point(json!([{"type": "pointerUp", "button": 0}])).await
    }

    async fn point(&self, actions: Value) -> Result<()> {
        self.post(
            "actions",
            json!({"actions": [{"type": "pointer", "id": "mouse", "actions": actions}]}),
        )
        .await
        .map(drop)
    }

    /// `light` or `dark`.
    pub async fn prefer(&self, scheme: &str) -> Result<()> {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.post(
            "goog/cdp/execute",
            json!({"cmd": "Emulation.setEmulatedMedia", "params": features}),
        )
        .await
        .map(drop)
    }

    /// What the console has had since the last call: failed loads, script errors and breaches of the page's policy.
    pub async fn complaints(&self) -> Result<Vec<String>> {
        let log = self.post("se/log", json!({"type": "browser"})).await?;
        Ok(items(&log).iter().map(|entry| text(&entry["message"]).to_owned()).collect())
    }

    /// Into `target/screenshots`.
    pub async fn screenshot(&self, name: &str) -> Result<()> {
        let reply = self.api.get(&format!("{}/screenshot", self.session)).await?;
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/screenshots");
        std::fs::create_dir_all(&folder)?;
        let image = base64::engine::general_purpose::STANDARD.decode(text(&reply["value"]))?;
        std::fs::write(folder.join(name).with_extension("png"), image)
            .context("cannot save a screenshot")
    }

    async fn post(&self, path: &str, body: Value) -> Result<Value> {
        let reply = self.api.call(Method::POST, &format!("{}/{path}", self.session), &body).await?;
        Ok(serde_json::from_str::<Value>(&reply)?["value"].take())
    }
}
