import io.kotest.core.descriptors.Descriptor;
import io.kotest.core.descriptors.DescriptorId;
import io.kotest.core.extensions.EnabledExtension;
import io.kotest.core.extensions.TestCaseExtension;
import io.kotest.core.test.Enabled;
import io.kotest.core.test.TestCase;
import kotlin.coroutines.Continuation;
import kotlin.jvm.functions.Function2;
import org.junit.platform.engine.UniqueId;

/**
 * Ties a crash to its test in Kotest, and lets the rest of the spec run. Kotest's engine selects only whole specs,
 * and reports the start of some tests only once they have ended. The raw types fit both Kotest 5 and 6.
 */
@SuppressWarnings({"rawtypes", "unchecked"})
public class HwmatrixKotest implements TestCaseExtension, EnabledExtension {
    @Override
    public Object intercept(TestCase test, Function2 execute, Continuation rest) {
        UniqueId id = id(test.getDescriptor());
        String name = id.getLastSegment().getValue();
        HwmatrixJUnit.recorder.announce(id.toString(), name, id.removeLastSegment().toString());
        return execute.invoke(test, rest);
    }

    @Override
    public Object isEnabled(Descriptor test, Continuation rest) {
        return HwmatrixJUnit.restart.isPassedOver(id(test).toString())
                ? Enabled.Companion.disabled("an earlier start has its outcome")
                : Enabled.Companion.getEnabled();
    }

    private static UniqueId id(Descriptor test) {
        UniqueId id = UniqueId.forEngine("kotest");
        for (DescriptorId part : test.ids()) {
            id = id.append(id.getSegments().size() == 1 ? "spec" : "test", part.getValue());
        }
        return id;
    }
}
