import java.io.FileOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.TestPlan;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;

/** Runs the tests in the given class-path roots, and writes each step at once. cell/suite.py reads them. */
public class HwmatrixJUnit implements TestExecutionListener {
    private final PrintStream record;
    private final Map<String, Long> started = new HashMap<>();
    private TestPlan plan;
    private int tests;
    private int failures;

    HwmatrixJUnit() throws IOException {
        record = new PrintStream(new FileOutputStream(System.getenv("HWMATRIX_TEST_RECORD"), true), true, "UTF-8");
    }

    public static void main(String[] paths) throws IOException {
        Set<Path> roots = new HashSet<>();
        for (String path : paths) {
            roots.add(Paths.get(path));
        }
        HwmatrixJUnit listener = new HwmatrixJUnit();
        LauncherDiscoveryRequestBuilder request = LauncherDiscoveryRequestBuilder.request();
        LauncherFactory.create().execute(request.selectors(DiscoverySelectors.selectClasspathRoots(roots)).build(), listener);
        System.out.println(listener.tests + " tests ran, " + listener.failures + " failed");
        System.exit(listener.failures > 0 || listener.tests == 0 ? 1 : 0);
    }

    @Override
    public void testPlanExecutionStarted(TestPlan whole) {
        plan = whole;
    }

    @Override
    public synchronized void executionStarted(TestIdentifier test) {
        started.put(test.getUniqueId(), System.nanoTime());
        write("start", name(test));
    }

    @Override
    public synchronized void executionSkipped(TestIdentifier test, String reason) {
        write("result", name(test), "skipped", 0, reason);
    }

    @Override
    public synchronized void executionFinished(TestIdentifier test, TestExecutionResult result) {
        boolean failed = result.getStatus() == TestExecutionResult.Status.FAILED;
        boolean passed = result.getStatus() == TestExecutionResult.Status.SUCCESSFUL;
        tests += test.isTest() ? 1 : 0;
        if (failed) {
            failures++;
            result.getThrowable().ifPresent(Throwable::printStackTrace);
        }
        if (test.isTest() || !passed) {
            double seconds = (System.nanoTime() - started.get(test.getUniqueId())) / 1e9;
            String message = result.getThrowable().map(Throwable::toString).orElse("");
            write("result", name(test), failed ? "failed" : passed ? "passed" : "skipped", seconds, message);
        }
        write("finish", name(test));
    }

    /** Class, then method. The engine at the root is left out. */
    private String name(TestIdentifier test) {
        TestIdentifier parent = plan.getParent(test).orElse(null);
        boolean outermost = parent == null || !parent.getParentId().isPresent();
        return (outermost ? "" : name(parent) + "::") + test.getLegacyReportingName();
    }

    private void write(Object... fields) {
        StringBuilder line = new StringBuilder();
        for (Object field : fields) {
            String text = String.valueOf(field).replaceAll("[\t\r\n]", " ");
            line.append(line.length() == 0 ? "" : "\t").append(text, 0, Math.min(text.length(), 500));
        }
        record.println(line);
    }
}
