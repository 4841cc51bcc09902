//! The runtime without MPI: each rank publishes its process id and looks up its neighbour's.
//!
//! ```sh
//! cargo build -p orte --bins --examples
//! target/debug/mpirun -n 4 target/debug/examples/neighbours
//! ```

use opal::mca::Settings;
use orte::client::Client;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::start(&Settings::load()?)?;
    let (rank, size) = (client.job().name().rank, client.job().size());

    client.put("pid", std::process::id().to_string().as_bytes())?;
    client.fence()?;

    let next = (rank + 1) % size;
    let pid = String::from_utf8(client.get(next, "pid")?.ok_or("the neighbour put nothing")?)?;
    println!("rank {rank} of {size} on {}: rank {next} is process {pid}", client.job().hostname());
    Ok(client.finalize()?)
}
