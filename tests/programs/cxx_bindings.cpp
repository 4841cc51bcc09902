// MPICH's C++ bindings on our library. It is built with MPICH's header and libmpicxx.
#include "check.h"

#include <stdexcept>

static int handled, handled_class, deleted;

// Appends decimal digits, so the order of the operands shows.
static void append(const void *from, void *into, int count, const MPI::Datatype &type)
{
    CHECK(type == MPI::INT);
    for (int i = 0; i < count; i++)
        static_cast<int *>(into)[i] += 10 * static_cast<const int *>(from)[i];
}

static void operations()
{
    MPI::Op op;
    op.Init(append, false);
    int from[2] = {1, 2}, into[2] = {3, 4}, mine = rank + 1, all = 0;
    op.Reduce_local(from, into, 2, MPI::INT);
    CHECK(into[0] == 13 && into[1] == 24);
    MPI::COMM_WORLD.Allreduce(&mine, &all, 1, MPI::INT, op);
    CHECK_EQ(all, 12);
    op.Free();
}

static void note(int code)
{
    handled++;
    handled_class = MPI::Get_error_class(code);
}

static void on_comm(MPI::Comm &comm, int *code, ...)
{
    CHECK_EQ(comm.Get_size(), size);
    note(*code);
}

static MPI::Win window;
static MPI::File file;

static void on_win(MPI::Win &win, int *code, ...)
{
    CHECK(win == window);
    note(*code);
}

static void on_file(MPI::File &which, int *code, ...)
{
    CHECK(which == file);
    note(*code);
}

template <class Object> static void give(Object &object, MPI::Errhandler handler)
{
    object.Set_errhandler(handler);
    handler.Free();
}

// Each error runs its handler exactly once.
static void handlers()
{
    int word = 0;
    MPI::Intracomm comm = MPI::COMM_WORLD.Dup();
    give(comm, MPI::Comm::Create_errhandler(on_comm));
    comm.Send(&word, 1, MPI::INT, size, 0);
    CHECK(handled == 1 && handled_class == MPI::ERR_RANK);

    window = MPI::Win::Create(&word, sizeof word, 1, MPI::INFO_NULL, comm);
    give(window, MPI::Win::Create_errhandler(on_win));
    window.Unlock(0);
    CHECK(handled == 2 && handled_class == MPI::ERR_RMA_SYNC);
    window.Free();

    file = MPI::File::Open(comm, "/dev/null", MPI::MODE_RDONLY, MPI::INFO_NULL);
    give(file, MPI::File::Create_errhandler(on_file));
    file.Call_errhandler(MPI::ERR_IO);
    CHECK(handled == 3 && handled_class == MPI::ERR_IO);
    file.Close();
    comm.Free();
}

static void throwing(MPI_Comm *, int *code, ...)
{
    throw std::runtime_error(*code == MPI_SUCCESS ? "no error" : "error");
}

template <class Exception, class Call> static Exception thrown_by(Call call)
{
    try {
        call();
    } catch (Exception &exception) {
        return exception;
    }
    FAIL("nothing was thrown");
}

static void exceptions()
{
    MPI::Intracomm comm = MPI::COMM_WORLD.Dup();
    auto bad_send = [&] { comm.Send(&rank, 1, MPI::INT, 0, -5); };
    comm.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    CHECK_EQ(thrown_by<MPI::Exception>(bad_send).Get_error_class(), MPI::ERR_TAG);

    // An exception from the program's own handler passes through the library.
    MPI_Errhandler handler;
    OK(MPI_Comm_create_errhandler(throwing, &handler));
    give(comm, handler);
    thrown_by<std::runtime_error>(bad_send);
    thrown_by<std::runtime_error>([&] { comm.Bcast(&rank, -1, MPI::INT, 0); });
    thrown_by<std::runtime_error>([&] { comm.Call_errhandler(MPI::ERR_OTHER); });
    comm.Barrier();
    comm.Free();
}

static int copy_next(const MPI::Comm &comm, int, void *extra, void *value, void *copy, bool &keep)
{
    CHECK(comm.Get_size() == size && extra == &deleted);
    *static_cast<int **>(copy) = static_cast<int *>(value) + 1;
    keep = true;
    return MPI::SUCCESS;
}

template <class Object> static int add_up(Object &object, int, void *value, void *extra)
{
    char name[MPI_MAX_OBJECT_NAME];
    int length;
    object.Get_name(name, length);
    *static_cast<int *>(extra) += *static_cast<int *>(value);
    return MPI::SUCCESS;
}

static void attributes()
{
    int values[2] = {1, 10};
    int key = MPI::Comm::Create_keyval(copy_next, add_up<MPI::Comm>, &deleted);
    MPI::COMM_WORLD.Set_attr(key, values);
    MPI::COMM_WORLD.Dup().Free();
    CHECK_EQ(deleted, 10);
    MPI::COMM_WORLD.Delete_attr(key);
    CHECK_EQ(deleted, 11);

    key = MPI::Datatype::Create_keyval(MPI::Datatype::DUP_FN, add_up<MPI::Datatype>, &deleted);
    MPI::Datatype type = MPI::INT.Dup();
    type.Set_attr(key, values);
    type.Dup().Free();
    type.Free();
    CHECK_EQ(deleted, 13);

    key = MPI::Win::Create_keyval(MPI::Win::NULL_COPY_FN, add_up<MPI::Win>, &deleted);
    window = MPI::Win::Create(values, sizeof values, 1, MPI::INFO_NULL, MPI::COMM_WORLD);
    window.Set_attr(key, values);
    window.Free();
    CHECK_EQ(deleted, 14);
}

static void generalized_requests()
{
    int freed = 0;
    MPI::Grequest request;
    request = request.Start(
        [](void *, MPI::Status &status) { return status.Set_elements(MPI::INT, 7), MPI_SUCCESS; },
        [](void *extra) { return ++*static_cast<int *>(extra), MPI_SUCCESS; },
        [](void *, bool) { return MPI_SUCCESS; }, &freed);
    request.Complete();
    MPI::Status status;
    request.Wait(status);
    CHECK(status.Get_count(MPI::INT) == 7 && freed == 1);
}

// An extra state is released once, and not while a reduction or a communicator still uses it.
static void extra_states()
{
#if MPICH_NUMVERSION >= 40300000
    auto release = [](void *count) { ++*static_cast<int *>(count); };
    auto reduce = [](void *, void *, MPI_Count, MPI_Datatype, void *count) {
        CHECK_EQ(*static_cast<int *>(count), 0);
    };
    int released[4] = {}, word = 0;
    MPI_Op op;
    MPI_Request request;
    OK(MPIX_Op_create_x(reduce, release, 1, &released[0], &op));
    OK(MPI_Iallreduce(MPI_IN_PLACE, &word, 1, MPI_INT, op, MPI_COMM_WORLD, &request));
    OK(MPI_Op_free(&op));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    OK(MPIX_Op_create_x(reduce, release, 1, &released[1], &op));
    OK(MPI_Op_free(&op));
    CHECK(released[0] == 1 && released[1] == 1);

    MPI_Errhandler handler;
    auto ignore = [](MPI_Comm, int, void *) {};
    OK(MPIX_Comm_create_errhandler_x(ignore, release, &released[2], &handler));
    give(MPI::COMM_SELF, handler);
    MPI::Errhandler kept = MPI::COMM_SELF.Get_errhandler();
    MPI::COMM_SELF.Set_errhandler(MPI::ERRORS_ARE_FATAL);
    OK(MPIX_Comm_create_errhandler_x(ignore, release, &released[3], &handler));
    OK(MPI_Errhandler_free(&handler));
    CHECK(released[2] == 0 && released[3] == 1);
    kept.Free();
    CHECK_EQ(released[2], 1);
#endif
}

int main(int argc, char **argv)
{
    MPI::Init(argc, argv);
    test_started();
    CHECK_EQ(size, 2);
    operations();
    handlers();
    exceptions();
    attributes();
    generalized_requests();
    extra_states();
    CHECK_EQ(MPIX_Query_cuda_support(), 0);
    MPI_Request request;
    MPI_Irecv(nullptr, 0, MPI_BYTE, 0, 0, MPI_COMM_SELF, &request);
    CHECK_EQ(MPIX_Request_is_complete(request), 0);
    MPI_Ssend(nullptr, 0, MPI_BYTE, 0, 0, MPI_COMM_SELF);
    CHECK_EQ(MPIX_Request_is_complete(request), 1);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(MPIX_Request_is_complete(request), 1);
    return test_finish();
}
