//! `top`: the terminal, its keys, and the loop that draws.

mod board;
mod feed;
mod figures;
mod panels;
mod screen;
#[cfg(test)]
mod tests;

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use sanitizer_cli::Stop;
use tokio::sync::mpsc;

use crate::output::Format;
use crate::{Context, write};
use board::Board;
use feed::{Feed, News};

#[derive(clap::Args)]
pub struct Top {
    /// The time between samples
    #[arg(long, value_name = "TIME", value_parser = write::duration, default_value = "1s")]
    interval: prost_types::Duration,
}

impl Top {
    pub async fn run(self, context: &Context) -> Result<()> {
        ensure!(
            context.output == Format::Table && std::io::stdout().is_terminal(),
            "top draws on a terminal; for a file or a program, use `sanctl stats --watch`"
        );
        // What fails from the start is told as for any command, on the ordinary screen.
        let feed = Feed::open(context, Duration::try_from(self.interval)?).await?;
        let (outlet, news) = mpsc::channel(1);
        let mut stop = Stop::listen()?;
        let mut terminal = ratatui::try_init().context("cannot use the terminal")?;
        let outcome = tokio::select! {
            outcome = show(&mut terminal, Board::new(context.connection.server()), news) => outcome,
            () = feed.run(outlet) => Ok(()),
            () = stop.requested() => Ok(()),
        };
        outcome.and(ratatui::try_restore().map_err(Into::into))
    }
}

async fn show(
    terminal: &mut DefaultTerminal,
    mut board: Board,
    mut news: mpsc::Receiver<News>,
) -> Result<()> {
    let (keyboard, mut events) = mpsc::channel(16);
    std::thread::spawn(move || while keyboard.blocking_send(event::read()).is_ok() {});
    // While one is shown, the other goes on taking samples.
    let mut frozen: Option<Board> = None;
    loop {
        let shown = frozen.as_ref().unwrap_or(&board);
        terminal.draw(|frame| screen::draw(frame, shown, frozen.is_some()))?;
        tokio::select! {
            Some(news) = news.recv() => board.take(news),
            Some(event) = events.recv() => {
                let Event::Key(key) = event.context("cannot read the terminal")? else { continue };
                match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
                    (KeyCode::Char('q') | KeyCode::Esc, _) | (KeyCode::Char('c'), true) => {
                        return Ok(());
                    }
                    (KeyCode::Char(' '), _) => frozen = frozen.is_none().then(|| board.clone()),
                    (KeyCode::Char('l'), true) => terminal.clear()?,
                    _ => {}
                }
            }
        }
    }
}
