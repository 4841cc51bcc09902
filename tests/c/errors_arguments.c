/* Each kind of invalid argument gives its error class, and leaves the library working. */
#include "p2p.h"

static int value;
static MPI_Request request;
static MPI_Status status;

static void sends(const void *buffer, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm, int error)
{
    CHECK_CLASS(MPI_Send(buffer, count, type, to, tag, comm), error);
    CHECK_CLASS(MPI_Ssend(buffer, count, type, to, tag, comm), error);
    CHECK_CLASS(MPI_Isend(buffer, count, type, to, tag, comm, &request), error);
    CHECK_CLASS(MPI_Send_init(buffer, count, type, to, tag, comm, &request), error);
    CHECK_CLASS(MPI_Sendrecv(buffer, count, type, to, tag, NULL, 0, MPI_INT, PREVIOUS, 0, comm, &status), error);
}

static void both_ways(void *buffer, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm, int error)
{
    CONTEXT("count %d, peer %d, tag %d, class %d", count, peer, tag, error);
    sends(buffer, count, type, peer, tag, comm, error);
    CHECK_CLASS(MPI_Recv(buffer, count, type, peer, tag, comm, &status), error);
    CHECK_CLASS(MPI_Irecv(buffer, count, type, peer, tag, comm, &request), error);
    CHECK_CLASS(MPI_Recv_init(buffer, count, type, peer, tag, comm, &request), error);
    CHECK_CLASS(MPI_Sendrecv(NULL, 0, MPI_INT, NEXT, 0, buffer, count, type, peer, tag, comm, &status), error);
    CHECK_CLASS(MPI_Sendrecv_replace(buffer, count, type, peer, tag, peer, tag, comm, &status), error);
}

static void messages(void)
{
    MPI_Datatype uncommitted;
    OK(MPI_Type_contiguous(1, MPI_INT, &uncommitted));
    both_ways(&value, 1, MPI_INT, size, 0, WORLD, MPI_ERR_RANK);
    both_ways(&value, 1, MPI_INT, -77, 0, WORLD, MPI_ERR_RANK);
    both_ways(&value, 1, MPI_INT, 0, -77, WORLD, MPI_ERR_TAG);
    both_ways(&value, -1, MPI_INT, 0, 0, WORLD, MPI_ERR_COUNT);
    both_ways(&value, 1, MPI_DATATYPE_NULL, 0, 0, WORLD, MPI_ERR_TYPE);
    both_ways(&value, 1, uncommitted, 0, 0, WORLD, MPI_ERR_TYPE);
    both_ways(&value, 1, MPI_INT, 0, 0, MPI_COMM_NULL, MPI_ERR_COMM);
    both_ways(NULL, 1, MPI_INT, 0, 0, WORLD, MPI_ERR_BUFFER);
    CONTEXT("wildcards in sends");
    sends(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_ERR_RANK);
    sends(&value, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD, MPI_ERR_TAG);
    CHECK_CLASS(MPI_Probe(size, 0, WORLD, &status), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Iprobe(0, -77, WORLD, &value, &status), MPI_ERR_TAG);
    OK(MPI_Type_free(&uncommitted));
}

static void requests(void)
{
    CONTEXT("requests");
    request = MPI_REQUEST_NULL;
    CHECK_CLASS(MPI_Start(&request), MPI_ERR_REQUEST);
    CHECK_CLASS(MPI_Request_free(&request), MPI_ERR_REQUEST);
    CHECK_CLASS(MPI_Cancel(&request), MPI_ERR_REQUEST);
    CHECK_CLASS(MPI_Waitall(-1, &request, &status), MPI_ERR_COUNT);
    OK(MPI_Irecv(&value, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &request));
    CHECK_CLASS(MPI_Start(&request), MPI_ERR_REQUEST);
    OK(MPI_Cancel(&request));
    wait_for(&request);
}

static void null_outputs(void)
{
    CONTEXT("null outputs");
    CHECK_CLASS(MPI_Comm_rank(WORLD, NULL), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Isend(&value, 1, MPI_INT, 0, 0, WORLD, NULL), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Iprobe(0, 0, WORLD, NULL, &status), MPI_ERR_ARG);
}

/* The standard lets these crash. */
static void stale_and_wild_handles(void)
{
    MPI_Comm comm, stale, wild;
    MPI_Request stale_request;
    CONTEXT("stale and wild handles");
    OK(MPI_Comm_dup(WORLD, &comm));
    stale = comm;
    OK(MPI_Comm_free(&comm));
    CHECK_CLASS(MPI_Comm_size(stale, &value), MPI_ERR_COMM);
    memset(&wild, 0x37, sizeof wild);
    CHECK_CLASS(MPI_Send(&value, 1, MPI_INT, 0, 0, wild), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Send(&value, 1, (MPI_Datatype)wild, 0, 0, WORLD), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Send(&value, 1, MPI_INT, 0, 0, (MPI_Comm)MPI_INT), MPI_ERR_COMM);

    OK(MPI_Irecv(&value, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &request));
    stale_request = request;
    OK(MPI_Cancel(&request));
    wait_for(&request);
    CHECK_CLASS(MPI_Wait(&stale_request, &status), MPI_ERR_REQUEST);
}

int main(int argc, char **argv)
{
    void *memory;
    test_init(&argc, &argv);
    test_return_errors();
    messages();
    requests();
    null_outputs();
    if (is_skein()) {
        stale_and_wild_handles();
        CHECK_CLASS(MPI_Alloc_mem((MPI_Aint)1 << 60, MPI_INFO_NULL, &memory), MPI_ERR_NO_MEM);
    }

    CONTEXT("no refused call sent anything or left a receive");
    OK(MPI_Sendrecv(&rank, 1, MPI_INT, NEXT, 0, &value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status));
    CHECK_STATUS(status, PREVIOUS, 0, sizeof(int));
    CHECK_EQ(value, PREVIOUS);
    return test_finish();
}
