import java.io.FileOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.StringJoiner;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.TestPlan;

/** Records each step of the tests at once. cell/suite.py describes the record. */
class HwmatrixRecorder implements TestExecutionListener {
    private static final int MESSAGE_CHARACTERS = 500;
    private static final int TRACE_CHARACTERS = 16000;

    private final PrintStream record;
    private final HwmatrixRestart restart;
    /** What has started and not finished, with the time of its start. */
    private final Map<String, Long> running = new HashMap<>();
    private final Map<String, String> names = new HashMap<>();
    private final Set<String> selected = new HashSet<>();
    private final Set<String> reported = new HashSet<>();
    private TestPlan plan;
    private String loading;
    private TestIdentifier testNgClass;

    /** The id of the test that this thread started last. */
    final ThreadLocal<String> latest = ThreadLocal.withInitial(() -> "");
    /** These go on from one JVM to the next. */
    long ran, failures, done, total;

    HwmatrixRecorder(String file, HwmatrixRestart restart) throws IOException {
        record = new PrintStream(new FileOutputStream(file, true), true, "UTF-8");
        this.restart = restart;
    }

    /** Notes that a class's code may run from now until its tests start, so that a crash is blamed on the class. */
    synchronized void startLoading(String name) {
        loading = HwmatrixRestart.LOADING + name;
        write("start group", loading, name, "");
    }

    synchronized void finishLoading() {
        if (loading != null) {
            write("finish", loading);
            loading = null;
        }
    }

    /** Records a class that cannot be run as a failure, unless an earlier start has done so. */
    synchronized void cannotRun(String name, Throwable error) {
        if (!restart.isSettled(name)) {
            failures++;
            System.err.print("The class " + name + " cannot be loaded. Add what it needs to the recipe or, if it has no"
                    + " tests, list it under the suite's `exclude_classes`.\n" + stackTrace(error));
            writeResult(name, name, "unloadable", 0, error.toString(), stackTrace(error));
        }
    }

    /** Records the start of a test that its engine reports late. */
    synchronized void announce(String id, String name, String parent) {
        if (names.putIfAbsent(id, names.get(parent) + "::" + name) == null) {
            running.put(id, System.nanoTime());
            write("start", id, names.get(id), parent);
        }
    }

    /** Records the start of a method that tears down a class of TestNG. */
    synchronized void announceTearDown(String name) {
        String parent = testNgClass == null ? restart.keyOfEngine("[engine:testng]") : restart.key(testNgClass);
        write("start group", name, name, parent);
    }

    /** Records the tests that a crash around their class has cost. */
    synchronized void strand(TestPlan whole, Map<TestIdentifier, TestIdentifier> stranded) {
        plan = whole;
        stranded.keySet().forEach(this::select);
        stranded.forEach((test, group) -> skip(test, name(group) + " crashed before it ran"));
    }

    @Override
    public synchronized void testPlanExecutionStarted(TestPlan whole) {
        finishLoading();
        plan = whole;
        plan.getRoots().forEach(root -> plan.getDescendants(root).forEach(this::select));
        write("count", done, total);
    }

    @Override
    public synchronized void dynamicTestRegistered(TestIdentifier test) {
        restart.registered(test);
        select(test);
        write("count", done, total);
    }

    /** Counts a test. One that turns out to have others in it, as a Spock feature has its rows, no longer counts. */
    private void select(TestIdentifier test) {
        if (test.isTest() && !restart.isSettled(test.getUniqueId()) && selected.add(test.getUniqueId())) {
            total++;
        }
        String parent = test.getParentId().orElse("");
        total -= !reported.contains(parent) && selected.remove(parent) ? 1 : 0;
    }

    @Override
    public synchronized void executionStarted(TestIdentifier test) {
        String id = restart.key(test);
        TestIdentifier parent = plan.getParent(test).orElse(null);
        if (parent != null && id.startsWith("[engine:testng]")) {
            if (test.isContainer() && parent.getParentId().isPresent()) {
                return; // The engine reports the end of a method with many invocations only with that of its class.
            }
            TestIdentifier type = test;
            while (plan.getParent(type).get().getParentId().isPresent()) {
                type = plan.getParent(type).get();
            }
            turnTo(type);
            parent = type == test ? parent : type;
        }
        latest.set(id);
        running.put(id, System.nanoTime());
        names.put(id, name(test));
        write(test.isTest() ? "start" : "start group", id, name(test), parent == null ? "" : restart.key(parent));
    }

    /** Notes which class TestNG runs now. It may leave one unfinished, which is then not to blame for a crash. */
    private void turnTo(TestIdentifier type) {
        if (testNgClass != null && !testNgClass.equals(type)) {
            write("pause", testNgClass.getUniqueId());
        }
        if (!type.equals(testNgClass) && running.containsKey(type.getUniqueId())) {
            write("start group", type.getUniqueId(), name(type), restart.keyOfEngine("[engine:testng]"));
        }
        testNgClass = type;
    }

    @Override
    public synchronized void executionSkipped(TestIdentifier test, String reason) {
        skip(test, String.valueOf(reason));
        if (running.containsKey(test.getUniqueId())) { // ScalaTest starts a test before it knows that it is pending.
            finish(test.getUniqueId());
        }
    }

    @Override
    public synchronized void executionFinished(TestIdentifier test, TestExecutionResult result) {
        String id = restart.key(test);
        double seconds = (System.nanoTime() - running.getOrDefault(id, System.nanoTime())) / 1e9;
        String message = result.getThrowable().map(Throwable::toString).orElse("");
        boolean isAborted = result.getStatus() == TestExecutionResult.Status.ABORTED;
        // ScalaTest's engine calls a suite aborted that ScalaTest itself counts as a failure.
        boolean hasFailed = result.getStatus() == TestExecutionResult.Status.FAILED
                || isAborted && !test.isTest() && id.startsWith("[engine:scalatest]");
        ran += selected.contains(id) ? 1 : 0;
        if (hasFailed && !isPassedOver(test)) {
            failures++;
            String trace = result.getThrowable().map(HwmatrixRecorder::stackTrace).orElse("");
            writeResult(culprit(test), test.isTest() ? "failed" : "unloadable", seconds, message, trace);
            System.err.print(trace);
            skipTestsIn(test, name(culprit(test)) + " failed before it ran");
        } else if (isAborted) {
            skip(test, message);
        } else if (selected.contains(id)) {
            writeResult(test, "passed", seconds, "", "");
        }
        testNgClass = test.equals(testNgClass) ? null : testNgClass;
        for (String inner : new ArrayList<>(running.keySet())) {
            if (inner.startsWith(test.getUniqueId() + "/")) {
                finish(inner);
            }
        }
        finish(id);
    }

    /** Returns the class that an engine left unfinished when it failed, or else what failed. */
    private TestIdentifier culprit(TestIdentifier failed) {
        List<TestIdentifier> open = new ArrayList<>(plan.getChildren(failed));
        open.removeIf(each -> failed.getParentId().isPresent() || !running.containsKey(each.getUniqueId()));
        return open.size() == 1 ? open.get(0) : failed;
    }

    private void finish(String id) {
        running.remove(id);
        write("finish", id);
    }

    /** Says whether a test has its outcome from an earlier start, and an engine only goes through the motions. */
    private boolean isPassedOver(TestIdentifier test) {
        return test.isTest() && restart.isPassedOver(test.getUniqueId());
    }

    /** Records a test as skipped. For a class, its tests are recorded in its place, so that counts are of tests. */
    private void skip(TestIdentifier test, String reason) {
        if (plan.getChildren(test).isEmpty() && !restart.isSettled(restart.key(test))) {
            writeResult(test, "skipped", 0, reason, "");
        }
        skipTestsIn(test, reason);
    }

    private void skipTestsIn(TestIdentifier container, String reason) {
        for (TestIdentifier test : plan.getDescendants(container)) {
            if (selected.contains(test.getUniqueId()) && !reported.contains(test.getUniqueId())) {
                writeResult(test, "skipped", 0, reason, "");
            }
        }
    }

    /** Joins the names of the class and the method. The engine at the root is left out. */
    private String name(TestIdentifier test) {
        TestIdentifier parent = plan.getParent(test).orElse(null);
        boolean outermost = parent == null || !parent.getParentId().isPresent();
        return (outermost ? "" : name(parent) + "::") + test.getLegacyReportingName();
    }

    private static String stackTrace(Throwable error) {
        StringWriter text = new StringWriter();
        error.printStackTrace(new PrintWriter(text));
        return text.toString();
    }

    private void writeResult(TestIdentifier test, String outcome, double seconds, String message, String trace) {
        done += reported.add(test.getUniqueId()) && selected.contains(test.getUniqueId()) ? 1 : 0;
        writeResult(restart.key(test), name(test), outcome, seconds, message, trace);
        write("count", done, total);
    }

    private void writeResult(String id, String name, String outcome, double seconds, String message, String trace) {
        String line = message.substring(0, Math.min(message.length(), MESSAGE_CHARACTERS)).replaceAll("\\R", " ");
        int half = TRACE_CHARACTERS / 2;
        String ends = trace.length() <= TRACE_CHARACTERS
                ? trace
                : trace.substring(0, half) + "\n" + trace.substring(trace.length() - half);
        write("result", id, name, outcome, seconds, line, ends);
    }

    void write(Object... fields) {
        StringJoiner line = new StringJoiner(",", "[", "]");
        for (Object field : fields) {
            line.add(field instanceof String ? quoted((String) field) : field.toString());
        }
        record.println(line);
    }

    private static String quoted(String text) {
        StringBuilder json = new StringBuilder("\"");
        for (char character : text.toCharArray()) {
            if (character < ' ' || character == '"' || character == '\\') {
                json.append(String.format("\\u%04x", (int) character));
            } else {
                json.append(character);
            }
        }
        return json.append('"').toString();
    }
}
