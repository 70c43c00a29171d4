import java.io.FileOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import java.util.StringJoiner;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.launcher.Launcher;
import org.junit.platform.launcher.LauncherDiscoveryRequest;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.TestPlan;
import org.junit.platform.launcher.core.LauncherFactory;

/** Runs the tests in the given class-path roots, and records each step at once. cell/suite.py describes the record. */
public class HwmatrixJUnit implements TestExecutionListener {
    private static final int MESSAGE_CHARACTERS = 500;
    private static final int TRACE_CHARACTERS = 16000;

    private final PrintStream record;
    private final HwmatrixRestart restart;
    private final Map<String, Long> started = new HashMap<>();
    private final Set<String> reported = new HashSet<>();
    private TestPlan plan;
    private int tests;
    private int failures;
    private long done;
    private long total;

    HwmatrixJUnit() throws IOException {
        record = new PrintStream(new FileOutputStream(System.getenv("HWMATRIX_TEST_RECORD"), true), true, "UTF-8");
        restart = new HwmatrixRestart(System.getenv("HWMATRIX_TEST_RECORD"));
    }

    public static void main(String[] paths) throws IOException {
        Set<Path> roots = new HashSet<>();
        for (String path : paths) {
            roots.add(Paths.get(path));
        }
        HwmatrixJUnit listener = new HwmatrixJUnit();
        listener.execute(HwmatrixSelection.request(roots, listener::cannotLoad).build());
        System.exit(listener.end());
    }

    /** Records a class that cannot be loaded as a failure, unless an earlier start has done so. */
    private void cannotLoad(String name, Throwable error) {
        if (!restart.isSettled(name)) {
            failures++;
            System.err.print("The class " + name + " cannot be loaded. Add what it needs to the recipe or, if it has no"
                    + " tests, list it under the suite's `exclude_classes`.\n" + stackTrace(error));
            writeResult(name, name, "unloadable", 0, error.toString(), stackTrace(error));
        }
    }

    /** Runs the tests of the request or, after a crash, those of them that are left. */
    private void execute(LauncherDiscoveryRequest request) {
        Launcher launcher = LauncherFactory.create();
        if (restart.isRestart()) {
            plan = launcher.discover(request);
            request = restart.narrowed(request, plan);
            total = restart.stranded.size();
            restart.stranded.forEach((test, group) -> skip(test, name(group) + " crashed before it ran"));
        }
        launcher.execute(request, this);
    }

    /** Records that the run has ended, and returns its exit status. */
    private synchronized int end() {
        int status = failures > 0 || (tests == 0 && !restart.isRestart()) ? 1 : 0;
        write("end", status, plan.countTestIdentifiers(this::lacksResult) + restart.incomplete);
        System.out.println(tests + " tests ran, " + failures + " failed");
        return status;
    }

    @Override
    public synchronized void testPlanExecutionStarted(TestPlan whole) {
        plan = whole;
        total += plan.countTestIdentifiers(TestIdentifier::isTest);
        write("count", done, total);
    }

    @Override
    public synchronized void dynamicTestRegistered(TestIdentifier test) {
        restart.registered(test);
        total += test.isTest() ? 1 : 0;
        write("count", done, total);
    }

    @Override
    public synchronized void executionStarted(TestIdentifier test) {
        started.put(test.getUniqueId(), System.nanoTime());
        write(test.isTest() ? "start" : "start group", test.getUniqueId(), name(test), test.getParentId().orElse(""));
    }

    @Override
    public synchronized void executionSkipped(TestIdentifier test, String reason) {
        skip(test, String.valueOf(reason));
    }

    @Override
    public synchronized void executionFinished(TestIdentifier test, TestExecutionResult result) {
        double seconds = (System.nanoTime() - started.getOrDefault(test.getUniqueId(), System.nanoTime())) / 1e9;
        String message = result.getThrowable().map(Throwable::toString).orElse("");
        tests += test.isTest() ? 1 : 0;
        if (result.getStatus() == TestExecutionResult.Status.FAILED) {
            failures++;
            String trace = result.getThrowable().map(HwmatrixJUnit::stackTrace).orElse("");
            writeResult(test, test.isTest() ? "failed" : "unloadable", seconds, message, trace);
            System.err.print(trace);
            skipTestsIn(test, name(test) + " failed before it ran");
        } else if (result.getStatus() == TestExecutionResult.Status.ABORTED) {
            skip(test, message);
        } else if (test.isTest()) {
            writeResult(test, "passed", seconds, "", "");
        }
        write("finish", test.getUniqueId());
    }

    /** Records a test as skipped. For a class, its tests are recorded in its place, so that counts are of tests. */
    private void skip(TestIdentifier test, String reason) {
        if (test.isTest() || plan.getChildren(test).isEmpty()) {
            writeResult(test, "skipped", 0, reason, "");
        }
        skipTestsIn(test, reason);
    }

    private void skipTestsIn(TestIdentifier container, String reason) {
        for (TestIdentifier test : plan.getDescendants(container)) {
            if (lacksResult(test)) {
                writeResult(test, "skipped", 0, reason, "");
            }
        }
    }

    private boolean lacksResult(TestIdentifier test) {
        return test.isTest() && !reported.contains(test.getUniqueId());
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
        done += reported.add(test.getUniqueId()) && test.isTest() ? 1 : 0;
        writeResult(test.getUniqueId(), name(test), outcome, seconds, message, trace);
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

    private void write(Object... fields) {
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
