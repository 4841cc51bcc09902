//! The cost of matching, on a job of one rank that sends to itself.

#![allow(missing_docs, reason = "criterion generates a public function")]

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use ompi::core::CoreGuard;
use ompi::engine::Engine;
use ompi::pt2pt;
use ompi::request::{CommId, Mode, Peer, RequestId, Tag};
use opal::buffer::Buffer;

const ME: Peer = Peer::Rank(0);

fn send_all(mpi: &mut CoreGuard<'_>, tags: &[u32]) {
    for &tag in tags {
        pt2pt::send(mpi, CommId::SELF, ME, Tag::Is(tag), Buffer::EMPTY, Mode::Standard).unwrap();
    }
}

fn receive_all(mpi: &mut CoreGuard<'_>, tags: &[u32]) -> Vec<RequestId> {
    let receive = |&tag| pt2pt::irecv(mpi, CommId::SELF, ME, Tag::Is(tag), Buffer::EMPTY).unwrap();
    tags.iter().map(receive).collect()
}

fn wait_all(mpi: &mut CoreGuard<'_>, requests: Vec<RequestId>) {
    requests.into_iter().for_each(|request| _ = mpi.wait(request).unwrap());
}

fn matching(criterion: &mut Criterion) {
    // SAFETY: the benchmark sends only empty messages, and waits for each request once.
    let engine = unsafe { Engine::start() }.unwrap();
    let mpi = &mut engine.enter();
    let mut group = criterion.benchmark_group("matching");
    for depth in [1, 64, 4096] {
        let ordered: Vec<u32> = (0..depth).collect();
        let mut shuffled = ordered.clone();
        fastrand::Rng::with_seed(1).shuffle(&mut shuffled);
        group.throughput(Throughput::Elements(depth.into()));
        group.bench_function(BenchmarkId::new("posted", depth), |bencher| {
            bencher.iter(|| {
                let requests = receive_all(mpi, &ordered);
                send_all(mpi, &shuffled);
                wait_all(mpi, requests);
            });
        });
        group.bench_function(BenchmarkId::new("unexpected", depth), |bencher| {
            bencher.iter(|| {
                send_all(mpi, &ordered);
                mpi.progress();
                let requests = receive_all(mpi, &shuffled);
                wait_all(mpi, requests);
            });
        });
    }
}

criterion_group!(benches, matching);
criterion_main!(benches);
